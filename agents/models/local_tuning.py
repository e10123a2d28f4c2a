"""Learning a local model's metric, priors, noise and neighbourhood by cross-validation."""

import dataclasses
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from motorlearn.agents.models.local_kernel import query_rows
from motorlearn.agents.models.local_tree import Tree
from motorlearn.arrays import Array

MOST_NEIGHBOURS = 512
MOST_CROSSED = 16  # With more inputs, a quadratic has squares but no cross terms.
_QUERIES = 768
_GAPS = (0, 1, 2, 4, 8)  # Rows held out on each side of a query, which a trajectory makes alike.
_GRID = 64  # Steps are rounded to 1/64, so that rounding in the data is not amplified.


@cache
def _factors(inputs: int, degree: int) -> Array:
    """The two inputs of each quadratic term."""
    pairs = np.triu_indices(inputs) if inputs <= MOST_CROSSED else np.diag_indices(inputs)
    return np.column_stack(pairs)[: None if degree == 2 else 0].astype(float)


@cache
def _expansion(inputs: int, degree: int) -> Array:
    """The matrix from ``LocalModel.logs`` to the logs of the metric, priors and noise."""
    unit = np.eye(2 * inputs + 2)
    slopes = unit[inputs : 2 * inputs] if degree else unit[:0]
    squares = unit[inputs + _factors(inputs, degree).astype(int)].sum(axis=1) + unit[-2]
    return np.vstack([unit[:inputs], 0 * unit[:1], slopes, squares, unit[-1:]])


@dataclass(frozen=True)
class LocalModel:
    """How neighbours are chosen and weighed, in scaled units.

    Attributes:
        logs: The logs of each input's weight in the distance, of each slope's prior precision, of
            a factor in those of the quadratic terms, and of the noise.
        trend: Each output's intercept and slopes, (outputs, 1 + inputs).
    """

    degree: int
    neighbours: int
    logs: Array
    trend: Array

    @classmethod
    def first_guess(cls, degree: int, trend: Array, metric: Array) -> "LocalModel":
        d = len(metric)
        shape = np.log(metric / metric.max(initial=1e-300) + 1e-100) - np.log(2 * d + 2)
        logs = np.concatenate([shape, np.zeros(d), [1.0, -6.0]])
        return cls(degree, (8, 3 * d + 6, 2 * len(_factors(d, 2)) + 2 * d + 8)[degree], logs, trend)

    @property
    def inputs(self) -> int:
        return int(self.trend.shape[1] - 1)

    @property
    def terms(self) -> int:
        return len(_expansion(self.inputs, self.degree)) - self.inputs - 1

    @property
    def metric(self) -> Array:
        return np.exp(self.logs[: self.inputs])

    @cached_property
    def vector(self) -> Array:
        """The model, as the kernel reads it."""
        d, values = self.inputs, np.exp(_expansion(self.inputs, self.degree) @ self.logs)
        if not self.degree:
            values[d] = 1e-280  # A nearest neighbour has no trend to fall back on.
        head = [d, len(self.trend), self.degree, self.terms, self.neighbours, values[-1]]
        parts = head, values[:-1], _factors(d, self.degree).ravel(), self.trend.ravel()
        return np.concatenate(parts)

    def ask(
        self, tree: Tree, Z: Array, skips: Array | None = None, slopes: bool = False
    ) -> tuple[Array, Array, Array]:
        """Values, variances and derivatives: by ``logs`` if given ``skips``, or else by ``Z``."""
        shape = len(Z), len(self.trend)
        expansion = _expansion(self.inputs, self.degree)
        values, by_z = np.empty(shape), np.empty((*shape, self.inputs if slopes else 0))
        by_logs = np.empty((*shape, 0 if skips is None else len(expansion)))
        passed = np.full((len(Z), 2), -1.0) if skips is None else skips
        unwanted = np.empty((*shape, 0))
        variances = query_rows(self.vector, tree.vector, Z, passed, values, by_z, by_logs, unwanted)
        return values, variances, by_z if skips is None else by_logs @ expansion

    def polynomials(self, tree: Tree, Z: Array) -> tuple[Array, Array, Array]:
        """The value, gradient and Hessian of the polynomial that is fitted about each row."""
        shape, d = (len(Z), len(self.trend)), self.inputs
        values, unwanted, fits = (
            np.empty(shape),
            np.empty((*shape, 0)),
            np.empty((*shape, self.terms)),
        )
        skips = np.full((len(Z), 2), -1.0)
        query_rows(self.vector, tree.vector, Z, skips, values, unwanted, unwanted, fits)
        slopes = fits[..., 1 : 1 + d] + self.trend[:, 1:] if self.degree else np.zeros((*shape, d))
        halves, (first, second) = np.zeros((*shape, d, d)), _factors(d, self.degree).astype(int).T
        halves[..., first, second] = fits[..., 1 + d :]
        return values, slopes, halves + halves.swapaxes(2, 3)


def fit_trend(Z: Array, Y: Array, precisions: Array, degree: int) -> tuple[Array, Array]:
    """A Bayesian linear fit (for degree 0, the mean), and the covariance of each output's slopes.

    Rows along a trajectory err together, so they count as fewer: otherwise the slopes across it,
    which the rows hardly show, would be bent to fit the curvature along it.
    """
    rows, d = Z.shape
    weights = precisions / precisions.mean()
    centre, level = weights @ Z / rows, weights @ Y / rows
    slopes, covariance = np.zeros((Y.shape[1], d)), np.zeros((Y.shape[1], d, d))
    if degree and d:
        root = np.sqrt(weights)[:, None]
        A, B = (Z - centre) * root, (Y - level) * root
        spread, axes = np.linalg.eigh(A.T @ A)
        spread, A = np.maximum(spread, 0)[:, None], A @ axes
        moments, ridge = A.T @ B, np.ones(Y.shape[1])
        least = 0.03 if rows <= d + 1 else 1e-12 * rows  # So few rows fit any plane.
        for _ in range(8):
            along = moments / (spread + ridge)
            misses = B - A @ along
            total = (misses**2).sum(axis=0) + 1e-300
            alike = np.clip((misses[1:] * misses[:-1]).sum(axis=0) / total, 0, 1 - 1e-9)
            freedom = np.maximum(rows - 1 - (spread / (spread + ridge)).sum(axis=0), 0.5)
            ridge = total / freedom * np.minimum((1 + alike) / (1 - alike), rows) + least
        slopes = (axes @ along).T
        covariance = np.einsum("ik,ko,jk->oij", axes, ridge / (spread + ridge), axes)
    return np.column_stack([level - slopes @ centre, slopes]), covariance


class Validation:
    """Stored rows, each predicted from the rest."""

    def __init__(self, tree: Tree, model: LocalModel, centre: Array, learn_metric: bool) -> None:
        self.tree, d = tree, model.inputs
        count = min(tree.size, max(128, min(_QUERIES, _QUERIES * 40 // model.terms)))
        records = tree.records(np.random.default_rng(0).permutation(tree.size)[:count])
        self.Z, self.precisions = np.ascontiguousarray(records[:, :d]), records[:, -2]
        self.Y = records[:, d:-2] + model.trend[:, 0] + self.Z @ model.trend[:, 1:].T
        gaps = np.minimum(np.resize(_GAPS, count), tree.size // 8)
        self.skips = records[:, -1:] + gaps[:, None] * [-1.0, 1.0]
        self.varied = np.ptp(self.Y, axis=0) > 1e-9

        # The prior on the logs: the inputs are alike until the rows show otherwise.
        self.centre = centre
        covariance = np.diag([4.0] * (2 * d) + [4.0, 36.0])
        covariance[:d, :d] += 4
        covariance[d:-2, d:-2] += 4
        self.stiffness = np.linalg.inv(covariance) * 2 / max(count, 1)
        self.free = np.eye(2 * d + 2)
        if not learn_metric:
            self.free = np.column_stack([self.free[:, :d].sum(axis=1), self.free[:, d:]])

    def score(self, model: LocalModel) -> tuple[float, Array, Array]:
        """The mean log squared error with the prior, and its halved gradient and Hessian."""
        values, _, by_logs = model.ask(self.tree, self.Z, self.skips)
        root = np.sqrt(self.precisions / self.precisions.sum())[:, None]
        errors = ((values - self.Y) * root)[:, self.varied]
        squared = (errors**2).sum(axis=0) + 1e-13
        scale = 1 / np.sqrt(squared * len(squared))
        slopes = (by_logs[:, self.varied] * (root * scale)[..., None]).reshape(errors.size, -1)
        pull = self.stiffness @ (model.logs - self.centre)
        loss = float(np.log(squared).mean() + pull @ (model.logs - self.centre))
        return loss, (errors * scale).ravel() @ slopes + pull, slopes.T @ slopes + self.stiffness

    def descend(self, model: LocalModel, steps: int) -> tuple[LocalModel, float]:
        """Improve the logs by Levenberg–Marquardt."""
        loss, gradient, hessian = self.score(model)
        damping, free = 0.003, self.free
        for _ in range(steps):
            damped = free.T @ hessian @ free + damping * np.eye(free.shape[1])
            step = np.clip(-free @ np.linalg.solve(damped, free.T @ gradient), -2, 2)
            reach = np.append(np.full(len(step) - 1, 14.0), 24.0)
            logs = model.logs + np.round(step * _GRID) / _GRID
            trial = dataclasses.replace(
                model, logs=np.clip(logs, self.centre - reach, self.centre + reach)
            )
            scored = self.score(trial)
            gain = loss - scored[0]
            if gain > 0:
                model, (loss, gradient, hessian) = trial, scored
            if abs(gain) < 0.004 and damping < 0.003:
                break
            damping = damping / 5 if gain > 0 else max(damping * 8, 0.003)
            if damping > 30:
                break
        return model, loss

    def resize(self, model: LocalModel, loss: float) -> LocalModel:
        """Take more neighbours while that helps much, or fewer while that costs little."""
        most = min(MOST_NEIGHBOURS, self.tree.size)
        # Gains are judged against the share of the error that is not the data's own noise.
        variances = model.ask(self.tree, self.Z, self.skips)[1]
        share = np.median(variances / (variances + np.exp(model.logs[-1]) / self.precisions))
        share = max(share, 0.1)
        for factor, gain in ((2.0, 0.1 * share), (1 / 1.5, -0.02 * share)):
            start = model
            while True:
                count = min(max(round(model.neighbours * factor), model.terms + 2), most)
                if (count - model.neighbours) * (factor - 1) <= 0:
                    break
                trial, trial_loss = self.descend(
                    dataclasses.replace(model, neighbours=count), 2 if factor > 1 else 0
                )
                if loss - trial_loss < gain:
                    break
                model, loss = trial, min(loss, trial_loss)
            if model is not start:
                break
        return model

    def calibrate(self, model: LocalModel) -> tuple[Array, Array]:
        """For each output, the likeliest factor on the model's variances, and the data's noise."""
        values, variances, _ = model.ask(self.tree, self.Z, self.skips)
        squared = (values - self.Y) ** 2 + 1e-30
        ratios = np.exp(model.logs[-1]) * np.logspace(-4, 0, 17)
        shapes = variances + ratios[:, None] / self.precisions
        factors = (1 / shapes) @ squared / len(squared)
        best = (np.log(factors) + np.log(shapes).mean(axis=1)[:, None]).argmin(axis=0)
        factor = factors[best, np.arange(len(best))]
        return factor, factor * ratios[best]
