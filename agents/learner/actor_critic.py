"""A value and a policy, learned from real steps and the imagined ones that follow them.

From a stored step the policy runs on the model for H steps. With c the chance of going on, each
imagined step has the λ-return (Sutton and Barto, 12.1)

    G[h] = r[h] + γ·c[h]·M[h+1],    M[h] = (1 − λ)·Q(x[h], u[h]) + λ·G[h],    M[H] = Q(x[H], u[H])

Q is fitted to these, and to r + γ·M[0] at the real step. The policy climbs the gradient of M[0],
which runs back through the model (stochastic value gradients: Heess et al. 2015).
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics.network_motion import NetworkMotion
from motorlearn.agents.dynamics.network_outcome import NetworkOutcome, Outcomes
from motorlearn.agents.dynamics.replay import Batch
from motorlearn.agents.learner.stochastic_policy import Choice, StochasticPolicy
from motorlearn.agents.models.perceptron import Adam, Perceptron, Tape
from motorlearn.arrays import Data, Singles

HIDDEN = (128, 128)
RATE, DECAY = 1e-3, 0.01
FOLLOWING = 0.2  # the share of the way to the critic that its slow copy moves in an update
HORIZONS = (3, 12)  # the shortest and longest rollouts
TOLERATED = 0.9  # spreads of error, which a rollout may gather
_FITTED = 2  # imagined steps of each rollout, to which the critic is fitted
_NEGLIGIBLE = 1e-4  # a step's weight, below which it is dropped, as denormal numbers are slow


class Aims(NamedTuple):
    """What is sought beside the reward, in its units.

    Attributes:
        novelty: The bonus for a step of average rarity.
        shaping: The weight of the reward's logit, which leads towards a sparse reward.
        survival: The bonus for every step.
        entropy: The target for each entry of the action, in nats.
    """

    novelty: float = 0.0
    shaping: float = 0.0
    survival: float = 0.0
    entropy: float = 0.0


class Rollout(NamedTuple):
    """Imagined steps. Arrays are (steps, starts), and the first three have a step more.

    Attributes:
        pairs: Each state beside its action.
        returns: M.
        gains: G.
    """

    choices: list[Choice]
    pairs: Singles
    returns: Singles
    gains: Singles
    outcomes: Outcomes
    motion_tapes: list[Tape]
    critic_tape: Tape


class ActorCritic:
    """Learns in the imagination of a model of ``motion`` and one of each step's ``outcome``."""

    def __init__(
        self,
        motion: NetworkMotion,
        outcome: NetworkOutcome,
        actions: int,
        discount: float | None,
        rng: np.random.Generator,
    ) -> None:
        self.motion, self.outcome, self._discount = motion, outcome, discount
        self.actor = StochasticPolicy(motion.size, actions, rng)
        self._optimiser = Adam(Perceptron.random([motion.size + actions, *HIDDEN, 1], rng))
        self._critic = self._optimiser.network.copy()  # the slow copy, which returns rest on

    @property
    def horizon(self) -> int:
        """As many steps as the model can be believed for."""
        return int(np.clip(TOLERATED / (self.motion.drift + 1e-9), *HORIZONS))

    @property
    def discount(self) -> float:
        """By default a poor model looks 46 steps ahead, and a good one 100."""
        return self._discount or 1 - 1 / (28 + 6 * self.horizon)

    def imagine(
        self,
        states: Singles,
        noises: Iterable[Singles],
        aims: Aims,
        rng: np.random.Generator | None,
        check: Callable[[], None] = lambda: None,
    ) -> Rollout:
        """Run the policy under each noise in turn. With ``rng`` the model is noisy too."""
        choices: list[Choice] = []
        pairs, tapes = [], []
        for noise in noises:
            check()
            if choices:
                states, tape = self.motion.step(states, choices[-1].actions, rng)
                tapes.append(tape)
            choices.append(self.actor.choose(states, noise))
            pairs.append(np.concatenate([states, choices[-1].actions], axis=1))
        both, shape = np.stack(pairs), (len(tapes), len(states))
        steps = np.concatenate([both[:-1], both[1:, :, : self.motion.size]], axis=2)
        found = self.outcome.predict(steps.reshape(-1, steps.shape[2]))
        rewards = self._sought(self.outcome.rewards(found), found, aims).reshape(shape)
        going_on = self.discount * found.survival.reshape(shape)

        outputs, critic_tape = self._critic.forward(both.reshape(-1, both.shape[2]))
        returns = self._usual_value(aims) + self._value_scale * outputs.reshape(len(both), -1)
        gains, trace = np.empty(shape, np.float32), _trace(len(tapes))
        for h in reversed(range(len(tapes))):
            gains[h] = rewards[h] + going_on[h] * returns[h + 1]
            returns[h] += trace * (gains[h] - returns[h])
        return Rollout(choices, both, returns, gains, found, tapes, critic_tape)

    def update(self, batch: Batch, aims: Aims, rng: np.random.Generator) -> None:
        """One step for the actor and one for the critic, on rollouts from the batch's ends."""
        shape = (self.horizon + 1, *batch.actions.shape)
        rollout = self.imagine(batch.after, rng.standard_normal(shape, np.float32), aims, rng)
        weights = self._weights(rollout, batch)
        self.add_policy_gradient(rollout, weights, aims)
        self.actor.step(rollout.choices[0], aims.entropy)
        self._fit_critic(batch, rollout, weights, aims)

    def add_policy_gradient(self, rollout: Rollout, weights: Singles, aims: Aims) -> None:
        """That of M[0], in which each step's M has these ``weights``."""
        steps, size = len(rollout.gains), self.motion.size
        trace = _trace(steps)
        by_value = np.concatenate([(1 - trace) * weights[:-1], weights[-1:]]) * self._value_scale
        slopes = self._critic.backward(rollout.critic_tape, by_value.reshape(-1, 1), learn=False)
        slopes = slopes.reshape(rollout.pairs.shape)  # by each state and action, the rest held

        by_reward = trace * weights[:-1].ravel()
        by_survival = by_reward * self.discount * rollout.returns[1:].ravel()
        by_step = self.outcome.backward(
            rollout.outcomes,
            by_reward,
            aims.shaping * by_reward,
            by_survival,
            aims.novelty * by_reward,
        ).reshape(*rollout.gains.shape, -1)
        slopes[:-1] += by_step[..., :-size]
        slopes[1:, :, :size] += by_step[..., -size:]

        for h in reversed(range(steps + 1)):
            by_state, by_action = slopes[h, :, :size], slopes[h, :, size:]
            by_state += self.actor.backward(rollout.choices[h], by_action, weights[h])
            if h:
                slopes[h - 1] += self.motion.backward(rollout.motion_tapes[h - 1], by_state)

    def to_data(self) -> Data:
        return {
            "actor": self.actor.to_data(),
            "critic": self._critic.to_data(),
            "optimiser": self._optimiser.to_data(),
        }

    def restore(self, data: Data) -> None:
        self.actor.restore(data["actor"])
        self._critic = Perceptron(**data["critic"])
        self._optimiser = Adam.from_data(data["optimiser"])

    def _weights(self, rollout: Rollout, batch: Batch) -> Singles:
        """∂M[0]/∂M[h], for starts that are not the end of an episode."""
        survival = rollout.outcomes.survival.reshape(rollout.gains.shape)
        factors = self.discount * _trace(len(survival)) * survival
        weights = np.cumprod(np.vstack([~batch.terminated, factors], dtype=np.float32), axis=0)
        return np.where(weights < _NEGLIGIBLE, 0, weights)

    def _fit_critic(self, batch: Batch, rollout: Rollout, weights: Singles, aims: Aims) -> None:
        found = self.outcome.predict(batch.steps)
        paid = np.where(np.isnan(batch.rewards), self.outcome.rewards(found), batch.rewards)
        real = self._sought(paid.astype(np.float32), found, aims)
        real += self.discount * weights[0] * rollout.returns[0]
        targets = np.concatenate([real, *rollout.gains[:_FITTED]])
        pairs = np.vstack([np.hstack([batch.before, batch.actions]), *rollout.pairs[:_FITTED]])
        network = self._optimiser.network
        outputs, tape = network.forward(pairs)
        errors = outputs[:, 0] - (targets - self._usual_value(aims)) / self._value_scale
        errors[len(real) :] *= weights[:_FITTED].ravel()
        network.backward(tape, errors[:, None] / len(real))
        self._optimiser.step(RATE, DECAY)
        self._critic.follow(network, FOLLOWING)

    def _sought(self, rewards: Singles, found: Outcomes, aims: Aims) -> Singles:
        bonus = aims.novelty * found.rarity + aims.shaping * found.logit + aims.survival
        return rewards / self.outcome.unit + bonus

    @property
    def _value_scale(self) -> float:
        return 0.25 / (1 - self.discount)

    def _usual_value(self, aims: Aims) -> float:
        """That of the average step for ever, from which the critic starts unless episodes end."""
        if self.outcome.terminates:
            return 0.0
        return (self.outcome.mean / self.outcome.unit + aims.novelty) / (1 - self.discount)


def _trace(steps: int) -> float:
    """λ: ½ for the shortest rollouts, whose model is least to be believed, and 0.97 at most."""
    return 1 - 4.5 / min(max(steps, HORIZONS[0]), HORIZONS[1]) ** 2
