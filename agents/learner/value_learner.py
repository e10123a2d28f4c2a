"""Learning with contact: after every step the networks train a little, and plans are short."""

import contextlib
import math
import time
from collections.abc import Callable

import numpy as np

from motorlearn.agents.dynamics.network_motion import BATCH, NetworkMotion
from motorlearn.agents.dynamics.network_outcome import NetworkOutcome
from motorlearn.agents.dynamics.replay import Pool
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner.actor_critic import ActorCritic, Aims
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.arrays import Array, Data, Singles

ROUNDS = 3  # of training after each step
MODEL_UPDATES = 3  # of the motion in a round, which has one each of the outcome and the policy
IMAGINED = 768  # states in one update of the policy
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
        steps: How many it has seen.
    """

    def __init__(
        self, observed: int, actions: int, discount: float | None, rng: np.random.Generator
    ) -> None:
        self.motion = NetworkMotion(observed, actions, rng)
        self.outcome = NetworkOutcome(observed, actions, rng)
        self.actor_critic = ActorCritic(self.motion, self.outcome, actions, discount, rng)
        self.steps = 0
        self._updates = 0  # of any network
        self._seconds = [0.0] * (MODEL_UPDATES + 2)  # that each update of a round has lately taken

    @property
    def aims(self) -> Aims:
        """It is curious early on, and for as long as no step has paid better than another."""
        fading = 1.0 if self.outcome.flat else max(1 - self.steps / CURIOUS, 0.0)
        # A policy is no more exact than its model, whose errors it would only exploit.
        entropy = float(np.interp(math.log(self.motion.drift + 1e-9), np.log(DRIFTS), ENTROPIES))
        shaping = SHAPING * max(1 - self.steps / GUIDED, 0.0)
        return Aims(NOVELTY * fading, shaping, SURVIVAL * self.outcome.endings_lose, entropy)

    @property
    def policy(self) -> NetworkPolicy:
        network = self.actor_critic.actor.mean_network()
        return NetworkPolicy(network, self.motion.mean, self.motion.scale)

    def see(self, rows: Rows) -> None:
        """Note some new steps, which hold any given reward."""
        if self.steps:
            self.motion.test(rows)
        self.motion.see(rows)
        self.outcome.see(rows)
        self.steps += rows.size

    def train(
        self, rows: Rows, label: Label, rng: np.random.Generator, deadline: float = math.inf
    ) -> None:
        """One step's training on the stored rows, or what fits before ``deadline``.

        The next call takes up the round where this one left it.
        """
        pool, aims = Pool.of(rows, self.motion.standardised, rng, label), self.aims
        self.outcome.survey(pool)
        for _ in range(ROUNDS * len(self._seconds)):
            turn, began = self._updates % len(self._seconds), time.perf_counter()
            if began + self._seconds[turn] > deadline:
                self._seconds[turn] *= 0.9  # One slow update must not put an end to learning.
                return
            if turn < MODEL_UPDATES:
                self.motion.update(pool.draw(BATCH, rng))
            elif turn == MODEL_UPDATES:
                self.outcome.update(pool.draw(BATCH, rng))
            else:
                starts = IMAGINED // (self.actor_critic.horizon + 1) // 8 * 8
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
