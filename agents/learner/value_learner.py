"""Learning with contact: after every step the networks train a little, and plans are short."""

import contextlib
import math
import time
from collections.abc import Callable

import numpy as np

from motorlearn.agents.dynamics.network_motion import BATCH, NetworkMotion
from motorlearn.agents.dynamics.network_outcome import NetworkOutcome
from motorlearn.agents.dynamics.replay import Batch, Pool
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner.actor_critic import ActorCritic, Aims
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.arrays import Array, Data, Singles

ROUNDS = 3  # of training after each step
MODEL_UPDATES = 3  # of the motion in a round, which has one each of the outcome and the policy
IMAGINED, _LEAST_IMAGINED = 768, 104  # states in an update of the policy, and if time is short
PROPOSALS, SHARPNESS = 32, 1.5  # rollouts in a plan, and their log weight per spread of return
_FADING = 0.6  # of a proposal's noise, from one step to the next
NOVELTY, CURIOUS = 2.0, 2000  # the first bonus for rare states, and the steps in which it fades
SHAPING, GUIDED = 0.5, 8000  # the same for the reward's logit
SURVIVAL = 1.0  # the bonus for every step, if terminating is a loss
DRIFTS, ENTROPIES = (0.09, 0.35), (-1.2, 0.1)  # a good model's and a poor one's, and their targets

Label = Callable[[Rows], Rows]


class _OutOfTimeError(Exception):
    """A plan's deadline has passed."""


class ValueLearner:
    """The networks of motion and of outcomes, and the value and policy that are learned on them.

    Attributes:
        steps: How many of its own it has seen, by which the bonuses fade.
    """

    def __init__(
        self, observed: int, actions: int, discount: float | None, rng: np.random.Generator
    ) -> None:
        self.motion = NetworkMotion(observed, actions, rng)
        self._actions, self._discount = actions, discount
        self.start_task(rng)
        self._updates = 0  # of any network
        self._imagined = float(IMAGINED)
        self._seconds = [0.0] * (MODEL_UPDATES + 2)  # that each update of a round has lately taken

    def start_task(self, rng: np.random.Generator) -> None:
        """Forget all but the motion, as for a new reward."""
        self.outcome = NetworkOutcome(self.motion.size, self._actions, rng)
        self.actor_critic = ActorCritic(
            self.motion, self.outcome, self._actions, self._discount, rng
        )
        self.steps = 0

    @property
    def aims(self) -> Aims:
        """It is curious early on, and for as long as no step has paid better than another."""
        # A policy is no more exact than its model, whose errors it would only exploit.
        entropy = float(np.interp(math.log(self.motion.drift + 1e-9), np.log(DRIFTS), ENTROPIES))
        outcome = self.outcome
        if outcome.endings_win:  # Any bonus would pay it for putting off the goal.
            return Aims(entropy=entropy)
        novelty = NOVELTY * (1.0 if outcome.flat else max(1 - self.steps / CURIOUS, 0.0))
        shaping = SHAPING * max(1 - self.steps / GUIDED, 0.0)
        survival = SURVIVAL * (outcome.terminates and outcome.mean > 0)
        return Aims(novelty, shaping, survival, entropy)

    @property
    def policy(self) -> NetworkPolicy:
        network = self.actor_critic.actor.mean_network()
        return NetworkPolicy(network, self.motion.mean, self.motion.scale)

    def see(self, rows: Rows) -> None:
        """Note some new steps, which hold any given reward."""
        if self._updates:
            self.motion.test(rows)
        self.motion.see(rows)
        self.outcome.see(rows)
        self.steps += int(np.sum(rows.episode >= 0))

    def doubts_earlier_rewards(self, rows: Rows) -> bool:
        """Whether earlier data were paid for another task, as its own first steps would show."""
        paid = np.isfinite(rows.rewards)
        own, earlier = (
            np.flatnonzero(paid & each) for each in (rows.episode >= 0, rows.episode < 0)
        )
        if not (own.size and earlier.size):
            return False
        samples = (rows.take(each[:: 1 + len(each) // 300]) for each in (own, earlier))
        now, then = (self.outcome.misfit(Batch.of(x, self.motion.standardised)) for x in samples)
        return now > 3 * then + 0.3

    def train(
        self, rows: Rows, label: Label, rng: np.random.Generator, deadline: float = math.inf
    ) -> None:
        """One step's training on the stored rows, or what fits before ``deadline``.

        The next call takes up the round where this one left it.
        """
        pool, aims = Pool.of(rows, self.motion.standardised, rng, label), self.aims
        self.outcome.survey(pool)
        if deadline < math.inf and not self._seconds[-1]:  # Until it has been timed, start small.
            self._imagined = _LEAST_IMAGINED
        for done in range(ROUNDS * len(self._seconds)):
            turn, began = self._updates % len(self._seconds), time.perf_counter()
            if began + self._seconds[turn] > deadline:
                if not done:  # It may never fit, or one slow update may have misled it.
                    self._seconds[turn] *= 0.8
                    self._imagined = max(0.8 * self._imagined, _LEAST_IMAGINED)
                return
            if turn < MODEL_UPDATES:
                self.motion.update(pool.draw(BATCH, rng))
            elif turn == MODEL_UPDATES:
                self.outcome.update(pool.draw(BATCH, rng))
            else:
                starts = int(self._imagined) // (self.actor_critic.horizon + 1) // 8 * 8
                self._imagined = min(1.01 * self._imagined, IMAGINED)
                self.actor_critic.update(pool.draw(starts, rng), aims, rng)
            self._updates, self._seconds[turn] = self._updates + 1, time.perf_counter() - began

    def plan(
        self,
        observation: Array,
        rng: np.random.Generator,
        noise: Array,
        horizon: int | None = None,
        deadline: float = math.inf,
    ) -> Singles:
        """The scaled action, with ``noise`` in units of the policy's own σ.

        The policy proposes rollouts, and their first actions are averaged with weights that grow
        with their returns (MPPI: Williams et al. 2017). Past ``deadline``, the policy acts alone.
        """

        def check() -> None:
            if time.perf_counter() > deadline:
                raise _OutOfTimeError

        learner, state = self.actor_critic, self.motion.standardised(observation[None])
        own = learner.actor.choose(state, np.zeros((1, len(noise)), np.float32))
        drive = own.drive[0]
        offsets = rng.standard_normal((PROPOSALS, len(noise)), np.float32)
        noises = (offsets * _FADING ** min(h, 30) for h in range((horizon or learner.horizon) + 1))
        with contextlib.suppress(_OutOfTimeError):
            rollout = learner.imagine(state.repeat(PROPOSALS, 0), noises, self.aims, None, check)
            returns = rollout.returns[0]
            weights = np.exp(SHARPNESS * (returns - returns.max()) / (returns.std() + 1e-9))
            drive = weights @ rollout.choices[0].drive / weights.sum()
        return np.asarray(np.tanh(drive + own.sigma[0] * noise))

    def to_data(self) -> Data:
        return {
            "motion": self.motion.to_data(),
            "outcome": self.outcome.to_data(),
            "actor_critic": self.actor_critic.to_data(),
            "steps": self.steps,
            "updates": self._updates,
        }

    def restore(self, data: Data) -> None:
        self.motion.restore(data["motion"])
        self.outcome.restore(data["outcome"])
        self.actor_critic.restore(data["actor_critic"])
        self.steps, self._updates = data["steps"], data["updates"]
