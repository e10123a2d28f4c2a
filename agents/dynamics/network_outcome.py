"""What a step brings, by one small network: its reward, whether it terminates, and its novelty."""

from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.replay import Batch, Moments, Pool
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.models.perceptron import Adam, Perceptron, Tape, sigmoid
from motorlearn.arrays import Data, Singles

HIDDEN = (64, 64)
RATE, DECAY = 2e-3, 0.05
_ENDING_ODDS = -4.0  # the log odds of terminating, before it has learned any
_LATEST = 0.05  # the weight of one sample of rows in a running mean
_FORGONE = 50  # steps, whose rewards an ending is set against
_TOP = 0.98  # the quantile of the rewards, whose gap from the best is allowed again above the best


class Outcomes(NamedTuple):
    """Predictions for some steps.

    Attributes:
        share: The reward's place in its range, from 0 to 1.
        logit: That of the share, less the usual one. It has a slope where the reward has none.
        survival: The chance that the episode goes on.
    """

    share: Singles
    logit: Singles
    survival: Singles
    rarity: Singles
    tape: Tape


class NetworkOutcome:
    """The reward is a logistic function within the range seen, so no plan is promised much more.

    Attributes:
        unit: The size of a typical difference in reward, in which values are measured.
        terminates: Whether any step has terminated its episode.
    """

    def __init__(self, observed: int, actions: int, rng: np.random.Generator) -> None:
        self._optimiser = Adam(Perceptron.random([2 * observed + actions, *HIDDEN, 3], rng))
        self._rewards, self._last_rewards = Moments(1), Moments(1)  # of all steps, and of endings
        self._headroom = 0.0
        self._usual_logit = 0.0
        self.terminates = False
        self._rescale()

    @property
    def flat(self) -> bool:
        """Whether no step has yet been better than another."""
        return not (self._range or self.terminates)

    @property
    def endings_win(self) -> bool:
        """Whether some step that terminated has paid more than going on would have."""
        every, last = self._rewards, self._last_rewards
        if not last.count:
            return False
        others = every.count * every.mean[0] - last.count * last.mean[0]
        usual = others / max(every.count - last.count, 1)
        return bool(last.high[0] > _FORGONE * usual + 1e-9 * self.unit)

    def see(self, rows: Rows) -> None:
        """Take in the scales of some new rows."""
        paid = np.isfinite(rows.rewards)
        self._rewards.add(rows.rewards[paid, None])
        self._last_rewards.add(rows.rewards[paid & rows.terminated, None])
        self.terminates |= bool(rows.terminated.any())
        self._rescale()

    def survey(self, pool: Pool) -> None:
        """Leave room above the best reward so far, unless many steps reach it, as at a cap."""
        paid = np.sort(pool.rows.rewards[np.isfinite(pool.rows.rewards)])
        if len(paid):
            gap = float(self._rewards.high[0] - paid[int(_TOP * len(paid))])
            self._headroom += _LATEST * (gap - self._headroom)
            self._rescale()

    def update(self, batch: Batch) -> None:
        """One step down the cross-entropies of reward and termination, and rarity's square."""
        found = self.predict(batch.steps)
        self._usual_logit += _LATEST * float(found.logit.mean())
        share = (batch.rewards - self._least) / (self._range or 1.0)
        slopes = [
            np.nan_to_num(found.share - share),
            1 - found.survival - batch.terminated if self.terminates else 0 * found.survival,
            0.2 * (found.rarity - batch.rarity),
        ]
        slope = np.stack(slopes, axis=1, dtype=np.float32) / len(share)
        self._optimiser.network.backward(found.tape, slope)
        self._optimiser.step(RATE, DECAY)

    def predict(self, steps: Singles) -> Outcomes:
        """For rows of the standardised state, the action and the next state."""
        outputs, tape = self._optimiser.network.forward(steps)
        survival = np.ones(len(steps), np.float32)
        if self.terminates:
            survival -= sigmoid(outputs[:, 1] + _ENDING_ODDS)
        logit = outputs[:, 0]
        return Outcomes(sigmoid(logit), logit - self._usual_logit, survival, outputs[:, 2], tape)

    def rewards(self, found: Outcomes) -> Singles:
        """In the environment's own units."""
        return self._least + self._range * found.share

    def misfit(self, batch: Batch) -> float:
        """The mean error of its rewards for these steps, in ``unit``s."""
        return float(
            np.abs(self.rewards(self.predict(batch.steps)) - batch.rewards).mean() / self.unit
        )

    def backward(
        self,
        found: Outcomes,
        by_reward: Singles,
        by_logit: Singles,
        by_survival: Singles,
        by_rarity: Singles,
    ) -> Singles:
        """Given a gradient by each prediction, that by the inputs. Rewards are in ``unit``s."""
        slopes = [
            by_reward * (self._range / self.unit) * found.share * (1 - found.share) + by_logit,
            -by_survival * found.survival * (1 - found.survival),
            by_rarity,
        ]
        return self._optimiser.network.backward(found.tape, np.stack(slopes, axis=1), learn=False)

    def to_data(self) -> Data:
        return {
            "optimiser": self._optimiser.to_data(),
            "rewards": self._rewards.to_data(),
            "last_rewards": self._last_rewards.to_data(),
            "headroom": self._headroom,
            "terminates": self.terminates,
            "usual_logit": self._usual_logit,
        }

    def restore(self, data: Data) -> None:
        self._optimiser = Adam.from_data(data["optimiser"])
        self._rewards.restore(data["rewards"])
        self._last_rewards.restore(data["last_rewards"])
        self._headroom, self.terminates = data["headroom"], data["terminates"]
        self._usual_logit = data["usual_logit"]
        self._rescale()

    def _rescale(self) -> None:
        seen = self._rewards
        self.mean = self._least = self._range = spread = 0.0
        if seen.count:
            self.mean, self._least = float(seen.mean[0]), float(seen.low[0])
            self._range = float(seen.high[0]) + self._headroom - self._least
            spread = float(seen.spread(10)[0])
        # Where episodes can end, a steady reward is at stake too.
        self.unit = max(spread, self.terminates * abs(self.mean) / 2) or 1.0
