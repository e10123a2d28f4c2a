"""The aiming model: a shot succeeds if a hidden error falls within a window (thesis eq. 5.1).

The error f is an unknown quadratic in the action and the context, and the window is |f| < 1. Noise
on the action spreads f in proportion to its slope. So successes lie along a ridge that may be
narrow and curved, and are likeliest where f is least sensitive. A measured distance from the target
is |f| times a factor whose logarithm is linear in the inputs.

Few trials leave many ridges possible, so the posterior is a cloud of particles, kept up by
resampling and Metropolis moves (sequential Monte Carlo). It is computed in single precision, which
is several times faster and far finer than its sampling error.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from motorlearn.agents.models.scaling import Scaling
from motorlearn.arrays import Array

Singles: TypeAlias = NDArray[np.float32]

_MOST_INPUTS = 8  # actions and varying entries of the context
PARTICLES = 768
_FEW = 192  # enough for a mean
_ROWS = 128  # at a time, so that the arrays of (particles, rows) stay in the cache
_MOVES = (15, 60, 3000)  # the fewest and most after a resampling, and else this many over the rows

# Priors, for inputs that span [−1, 1]. The slopes and curvatures share a Student's t scale.
_OFFSET, _MEASURED_OFFSET, _SLOPE, _CURVATURE, _CROSS, _FREEDOM = 1.5, 4.0, 15.0, 15.0, 4.0, 3.0
# Log-normal medians: of the noise on an action, of other noise, and of misfit as a share of f.
_NOISE, _FLOOR, _MISFIT, _LOG_SPREAD = 0.04, 0.3, 0.07, 0.7
_MEASURED_NOISE, _MEASURED_MISFIT = 0.07, 0.12  # Distances also bring in far, ill-fitting shots.
# Without distances the anchor is one hit, which noise may have carried far from the ridge. So the
# offset's prior is this many of its units wide, and the median noise this many times its unit.
_FLUKE, _NOISIER = 3.3, 1.5
_INWARD = 2.0  # the power of the first shots' preference for the interior
_SLIP = 1e-3  # the chance of an outcome that the model cannot explain


class Shots(NamedTuple):
    """Trials, one a row."""

    inputs: Array  # the action, within [−1, 1], then the context in its own units
    hits: Array  # 1 or 0
    distances: Array | None  # from the target, if they are measured

    def part(self, rows: slice) -> "Shots":
        distances = None if self.distances is None else self.distances[rows]
        return Shots(self.inputs[rows], self.hits[rows], distances)


@dataclass
class AimModel:
    """The posterior over ridges.

    A particle holds, each in units of its prior: f's coefficients; the logarithms of the misfit,
    each action's noise and the floor; and, with distances, the coefficients of the log factor.
    """

    actions: int  # how many of the inputs are actions
    contexts: Scaling  # as the shots before the prior showed it
    anchor: Array  # the scaled inputs of a good early shot, about which f is expanded
    unit: float | None  # the typical distance of early shots, if distances are measured
    particles: Array
    log_weights: Array
    log_likelihoods: Array
    seen: int = 0

    @classmethod
    def prior(cls, shots: Shots, actions: int, best: int, rng: np.random.Generator) -> Self | None:
        """The model before it has seen ``shots``, anchored at the ``best`` of them.

        There is none for more than eight inputs.
        """
        contexts, distances = Scaling.of(shots.inputs[:, actions:]), shots.distances
        [anchor] = _scaled(shots.inputs[[best]], actions, contexts)
        if (size := len(anchor)) > _MOST_INPUTS:
            return None
        unit = None if distances is None else float(np.median(distances)) or 1.0
        terms = (size + 1) * (size + 2) // 2
        particles = rng.normal(size=(PARTICLES, terms + actions + 2 + (size + 1) * bool(unit)))
        particles[:, 1:terms] /= np.sqrt(rng.chisquare(_FREEDOM, (PARTICLES, 1)) / _FREEDOM)
        zeros = np.zeros(PARTICLES)
        self = cls(actions, contexts, anchor, unit, particles, zeros, zeros.copy())
        means, spreads = self._prior_moments()
        self.particles = means + spreads * particles
        return self

    def suits(self, inputs: Array) -> bool:
        """Whether the contexts of these rows are within the scale that the prior took."""
        contexts = inputs[:, self.actions :]
        return (
            not self.contexts.wakes(contexts) and np.abs(self.contexts.apply(contexts)).max() <= 6
        )

    @property
    def weights(self) -> Array:
        weights: Array = np.exp(self.log_weights - self.log_weights.max())
        return weights / float(weights.sum())

    def predict(self, inputs: Array) -> Array:
        """The probability of success at each row."""
        particles = self.particles[self._draw(_FEW, 0.5)]
        errors = (
            self._errors(particles, self._basis(inputs[rows])) for rows in _parts(len(inputs))
        )
        return np.concatenate([_within_window(*each).mean(axis=0) for each in errors], dtype=float)

    def onto_ridges(self, inputs: Array, rng: np.random.Generator) -> Array:
        """Each row's action, moved by Newton's method to near a random particle's ridge."""
        chosen = rng.permutation(self._draw(len(inputs), rng.random()))
        drawn = self.particles[chosen, : self._terms]
        inputs, wanted = inputs.copy(), rng.normal(size=len(inputs))
        actions = inputs[:, : self.actions]
        for _ in range(3):
            error, *slopes = np.einsum("ktr,rt->kr", self._basis(inputs), drawn)
            step = (wanted - error) * np.array(slopes) / (np.square(slopes).sum(axis=0) + 1e-9)
            np.clip(actions + step.T.clip(-0.3, 0.3), -1, 1, out=actions)
        return actions

    def information(self, inputs: Array) -> Array:
        """How much a shot at each row would tell about which rows could beat the best so far."""
        # Once the posterior is narrow, a few particles describe it.
        particles = self.particles[self._draw(PARTICLES if self.seen < 150 else _FEW, 0.5)]
        error, sharpness = self._errors(particles, self._basis(inputs))
        chances = _within_window(error, sharpness)
        mean = chances.mean(axis=0)
        inward = inwardness(inputs[:, : self.actions], max(1 - self.seen / 150, 0))
        worth = chances * inward.astype(np.float32)
        gains = np.maximum(worth - worth[:, [worth.mean(axis=0).argmax()]], 0)
        gains = gains[:, np.argsort(-(gains**2).sum(axis=0))[:32]]
        if self.unit is None:
            outcomes, variance = chances, mean * (1 - mean) + _SLIP
        else:  # The outcome is the log distance, which the model knows best near the ridge.
            squares = (error * sharpness) ** 2 + 1
            outcomes = np.log(np.sqrt(squares) / (sharpness * self._windows(particles, inputs)))
            variance = (outcomes.var(axis=0) + (1 / squares).mean(axis=0)) / np.sqrt(mean + 1e-6)
        # One outcome removes covariance² / its variance from the variance of each gain.
        covariances = gains.T @ (outcomes - outcomes.mean(axis=0))
        return np.asarray((covariances**2).mean(axis=0) / variance, dtype=float)

    def update(self, shots: Shots, rng: np.random.Generator) -> None:
        """Take in the shots after those that have been seen, in stages if they are a surprise."""
        old, new = shots.part(slice(self.seen)), shots.part(slice(self.seen, None))
        news, left = self._log_likelihood(self.particles, self._tables(new)), 1.0
        while left > 0:
            share = left
            while _effective_share(self.log_weights + share * news) < 0.25 and share > 1e-6:
                share *= 0.7
            self.log_weights = self.log_weights + share * news
            left -= share
            if left > 0 or _effective_share(self.log_weights) < 0.5:
                news = self._renew(old, new, news, 1 - left, rng)
        self.log_likelihoods = self.log_likelihoods + news
        self.seen = len(shots.hits)

    def _renew(
        self, old: Shots, new: Shots, news: Array, power: float, rng: np.random.Generator
    ) -> Array:
        """Resample and move, for prior × old likelihood × new likelihood ** ``power``."""
        kept = self._draw(len(self.particles), rng.random())
        particles, olds, news = self.particles[kept], self.log_likelihoods[kept], news[kept]
        tables = self._tables(old), self._tables(new)
        current = olds + power * news + self._log_prior(particles)
        for move in range(int(np.clip(_MOVES[2] / (self.seen + 1), *_MOVES[:2]))):
            if move % 6 == 0:
                self._align(particles)
            trial, log_volume = (self._rescale if move % 3 == 2 else _evolve)(particles, rng)
            trial_olds, trial_news = (self._log_likelihood(trial, table) for table in tables)
            proposed = trial_olds + power * trial_news + self._log_prior(trial)
            taken = -rng.exponential(size=len(trial)) < proposed - current + log_volume
            particles[taken], current[taken] = trial[taken], proposed[taken]
            olds[taken], news[taken] = trial_olds[taken], trial_news[taken]
        self.particles, self.log_likelihoods = particles, olds
        self.log_weights = np.zeros(len(particles))
        return news

    def _align(self, particles: Array) -> None:
        """f and −f are the same ridge. One sign for all keeps their differences small."""
        coefficients = particles[:, : self._terms]
        shape = coefficients[:, 1:]
        coefficients[shape @ np.linalg.eigh(shape.T @ shape)[1][:, -1] < 0] *= -1

    def _rescale(self, particles: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Propose new noises and a new scale for f, which leave the ridge where it is."""
        terms, trial = self._terms, particles.copy()
        rest = trial[:, terms:]
        rest += 0.5 * rng.normal(size=rest.shape) * (rng.random(rest.shape) < 0.3)
        growth = 0.2 * rng.normal(size=len(trial))
        trial[:, :terms] *= np.exp(growth)[:, None]
        if self.unit:  # The predicted distances stay as they were.
            trial[:, terms + self.actions + 2] -= growth
        return trial, terms * growth

    def _draw(self, count: int, offset: float) -> NDArray[np.intp]:
        """Systematic resampling."""
        return np.searchsorted(self.weights.cumsum()[:-1], (np.arange(count) + offset) / count)

    @property
    def _terms(self) -> int:
        return (len(self.anchor) + 1) * (len(self.anchor) + 2) // 2

    def _prior_moments(self) -> tuple[Array, Array]:
        """The prior's centre and spread for each entry of a particle."""
        means, spreads = np.zeros(self.particles.shape[1]), np.ones(self.particles.shape[1])
        if self.unit is None:
            spreads[0] = _FLUKE
            means[self._terms + 1 :][: self.actions] = np.log(_NOISIER) / _LOG_SPREAD
        return means, spreads

    def _log_prior(self, particles: Array) -> Array:
        means, spreads = self._prior_moments()
        squares, terms = ((particles - means) / spreads) ** 2, self._terms
        shape = (_FREEDOM + terms - 1) * np.log1p(squares[:, 1:terms].sum(axis=1) / _FREEDOM)
        density: Array = -0.5 * (squares[:, 0] + shape + squares[:, terms:].sum(axis=1))
        return density

    def _factors(self, inputs: Array) -> Array:
        """1, then each scaled input's offset from the anchor, (1 + inputs, rows)."""
        offsets = _scaled(inputs, self.actions, self.contexts) - self.anchor
        return np.vstack([np.ones(len(inputs)), offsets.clip(-1e3, 1e3).T])

    def _basis(self, inputs: Array) -> Singles:
        """f's terms, then their derivatives by each action, (1 + actions, terms, rows)."""
        factors = self._factors(inputs)
        i, j, scales, by_i, by_j = _monomials(len(factors), self.actions, bool(self.unit))
        first, second = factors[i], factors[j]
        basis = np.concatenate([[first * second], by_i * second + by_j * first]) * scales
        return np.asarray(basis, dtype=np.float32)

    def _errors(self, particles: Array, basis: Singles) -> tuple[Singles, Singles]:
        """f, and the reciprocal of its standard deviation, each (particles, rows)."""
        terms, actions = self._terms, self.actions
        values = particles[:, :terms].astype(np.float32) @ basis
        logs = _LOG_SPREAD * particles[:, terms : terms + actions + 2]
        misfit, noise = (_MEASURED_MISFIT, _MEASURED_NOISE) if self.unit else (_MISFIT, _NOISE)
        noises = (np.exp(logs) * [misfit, *[noise] * actions, _FLOOR]).astype(np.float32) ** 2
        variance = np.einsum("kpr,kpr,pk->pr", values, values, noises[:, :-1]) + noises[:, -1:]
        return values[0], 1 / np.sqrt(variance)

    def _windows(self, particles: Array, inputs: Array) -> Singles:
        """How many windows make up the unit of distance: about e², before any shot is seen."""
        linear = self._factors(inputs)
        logs = np.asarray(2 - particles[:, -len(linear) :] @ linear, dtype=np.float32)
        windows: Singles = np.exp(logs.clip(-10, 10))
        return windows

    def _tables(self, shots: Shots) -> list[tuple[Singles, Shots]]:
        parts = (shots.part(rows) for rows in _parts(len(shots.hits)))
        return [(self._basis(part.inputs), part) for part in parts]

    def _log_likelihood(self, particles: Array, tables: list[tuple[Singles, Shots]]) -> Array:
        total = np.zeros(len(particles))
        for basis, shots in tables:
            error, sharpness = self._errors(particles, basis)
            if shots.distances is None or self.unit is None:
                chances, density = _within_window(error, sharpness), np.ones(1, np.float32)
            else:
                gain = self._windows(particles, shots.inputs)
                size = gain * (shots.distances / self.unit).clip(1e-6, 1e3).astype(np.float32)
                # A shot hits if |f| < 1, with a soft edge since the factor is only approximate.
                chances = 0.5 - 0.5 * np.tanh(6 * np.log(size))
                either = (_student((size + side) * sharpness) for side in (error, -error))
                density = gain * sharpness * (next(either) + next(either))
            chances *= 1 - 2 * _SLIP
            chances += (shots.hits - 1 + _SLIP).astype(np.float32)
            total += np.log(np.abs(chances) * density + 1e-30).sum(axis=1)
        return total


def inwardness(actions: Array, strength: float = 1.0) -> Array:
    """A preference for the interior, since limits are usually set around the useful actions."""
    inward: Array = (1 - 0.9 * actions.clip(-1, 1) ** 2).prod(axis=1) ** (_INWARD * strength)
    return inward


def _scaled(inputs: Array, actions: int, contexts: Scaling) -> Array:
    """The actions, then those entries of the context that vary, each spanning about [−1, 1]."""
    varying = contexts.apply(inputs[:, actions:])[:, contexts.gain > 0]
    return np.hstack([inputs[:, :actions], varying / 4])


@cache
def _monomials(factors: int, actions: int, measured: bool) -> tuple[Any, ...]:
    """Each term's two factors, its prior scale, and whether either factor is each action."""
    i, j = np.nonzero(np.tri(factors).T)
    scales = np.where(i == 0, _SLOPE, np.where(i == j, _CURVATURE, _CROSS))
    scales[0] = _MEASURED_OFFSET if measured else _OFFSET
    by = np.arange(1, actions + 1)[:, None, None]
    return i, j, scales[:, None], 1.0 * (i[:, None] == by), 1.0 * (j[:, None] == by)


def _within_window(error: Singles, sharpness: Singles) -> Singles:
    """The chance that |f + noise| < 1, with the logistic function for the normal distribution."""
    sharpness = 0.85 * sharpness
    chances: Singles = (np.tanh((1 - error) * sharpness) + np.tanh((1 + error) * sharpness)) / 2
    return chances


def _student(deviations: Singles) -> Singles:
    """Student's density with five degrees of freedom, up to a constant."""
    base = np.asarray(1 / (1 + 0.23 * deviations**2), dtype=np.float32)
    return base * base * base


def _evolve(particles: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Propose steps along the differences between particles (differential evolution)."""
    count = len(particles)
    steps = particles[rng.permutation(count)] - particles[rng.permutation(count)]
    return particles + np.exp(rng.uniform(-3, 0, (count, 1))) * steps, np.zeros(count)


def _effective_share(log_weights: Array) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.mean() ** 2 / (weights**2).mean())


def _parts(rows: int) -> list[slice]:
    return [slice(start, start + _ROWS) for start in range(0, rows, _ROWS)]
