"""Local regression: remember the rows, and fit a polynomial to each query's neighbours."""

import dataclasses
import math
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from motorlearn.agents.models.local_errors import held_out, rough_errors
from motorlearn.agents.models.local_kernel import evaluate
from motorlearn.agents.models.local_tree import Tree, grown
from motorlearn.agents.models.local_tuning import LocalModel, Validation, fit_trend
from motorlearn.agents.models.outliers import HeldOut
from motorlearn.agents.models.robust import RobustEstimator, table
from motorlearn.arrays import Array, Data, Mask
from motorlearn.kernel import Kernel
from motorlearn.options import check_choice, check_count, check_flag, check_number

_CANDIDATES = 8  # rows that are looked at to find a crowded one


class LocalRegression(RobustEstimator):
    """Atkeson's memory-based regression, with its metric and neighbourhood learned from the data.

    Args:
        degree: Of the local polynomial: 0, 1 or 2. With ``neighbours=1``, 0 is nearest neighbour.
        neighbours: How many rows answer a query. By default, chosen by cross-validation.
        metric: "learned", "euclidean" (in standardised inputs), or the weight of each input's
            squared difference, in its own units.
        novelty: A row is stored only if none is within this distance, in standardised inputs.
        capacity: The most rows to hold. By default, no limit.
        forget: Which row makes room: a "crowded" one, the "oldest", or one at "random".
        warm_start: Whether ``fit`` starts its search from the last fit's metric and neighbourhood.
        robust: Whether outliers are set aside.

    Attributes:
        metric_: Each standardised input's weight in the squared distance, the largest being 1.
        neighbours_: How many rows answer a query.
        noise_: The estimated standard deviation of each output's noise, at the typical weight.
        n_stored_: How many rows are held.
        n_seen_: How many rows were offered.
    """

    _saved = ("n_seen_", "_due", "_unit", "_calibration", "_trend_covariance", "noise_")
    _most_inputs = 256

    def __init__(
        self,
        degree: int = 1,
        neighbours: int | None = None,
        metric: str | ArrayLike = "learned",
        novelty: float = 0.0,
        capacity: int | None = None,
        forget: str = "crowded",
        warm_start: bool = False,
        robust: bool = True,
    ) -> None:
        self.degree = degree
        self.neighbours = neighbours
        self.metric = metric
        self.novelty = novelty
        self.capacity = capacity
        self.forget = forget
        self.warm_start = warm_start
        self.robust = robust

    @property
    def metric_(self) -> Array:
        metric = np.zeros(self.n_features_in_)
        metric[self._columns] = self._model.metric / self._model.metric.max(initial=1e-300)
        return metric

    @property
    def neighbours_(self) -> int:
        return min(self._model.neighbours, self.n_stored_)

    @property
    def n_stored_(self) -> int:
        return self._tree.size

    def refit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Like ``fit``, but keep the last fit's tuning if the same inputs vary, which is quick."""
        return self._learn(partial(self._fit, tune=False), X, y, sample_weight, reset=True)

    def memory(self) -> tuple[Array, Array]:
        """Copies of the stored ``X`` and ``y``, oldest first."""
        X, Y, _ = self._split(self._in_order())
        return X, self._shaped(Y)

    def polynomials(self, X: ArrayLike) -> tuple[Array, Array, Array]:
        """The value, gradient and Hessian of the polynomial that is fitted about each row.

        They are (rows, outputs), (rows, outputs, inputs) and (rows, outputs, inputs, inputs).
        """
        Z = self._queries(X).take(self._columns, axis=1)
        values, slopes, hessians = self._model.polynomials(self._tree, Z)
        gains, scale = np.diag(self.x_scaling_.gain)[self._columns], self.y_scaling_.scale[:, None]
        return (
            self._shaped(self.y_scaling_.undo(values)),
            self._shaped(slopes @ gains * scale),
            self._shaped(gains.T @ hessians @ gains * scale[..., None]),
        )

    def kernel(self) -> Kernel:
        """``predict`` and ``jacobian`` for one row, as a snapshot of the present fit."""
        check_is_fitted(self)
        x, y, columns = self.x_scaling_, self.y_scaling_, self._columns
        inputs = np.column_stack([columns, x.mean[columns], x.gain[columns]]).ravel()
        outputs = np.column_stack([y.mean, y.scale]).ravel()
        start, model = 2 + len(inputs) + len(outputs), self._model.vector
        parts = [start, start + len(model)], inputs, outputs, model, self._tree.vector
        return Kernel(evaluate, np.concatenate(parts))

    def _fit(self, X: Array, Y: Array, weights: Array, tune: bool = True) -> None:
        self._check_settings()
        self.n_seen_, warm = len(X), self.warm_start or not tune
        self._fit_inliers(table(X, Y, weights), partial(self._admit_all, 0, warm=warm, tune=tune))

    def _update(self, X: Array, Y: Array, weights: Array) -> None:
        self._check_settings()
        rows = table(X, Y, weights, first=self.n_seen_)
        self.n_seen_ += len(rows)
        # Learning the metric again as the memory grows by half costs a constant for each row.
        stale = self.x_scaling_.wakes(X) or self.y_scaling_.wakes(Y) or self._is_far(X)
        if stale or self.n_seen_ >= self._due or self.n_stored_ > (self.capacity or np.inf):
            every = np.vstack([self._in_order(), self._aside[-(self.capacity or 0) :], rows])
            fit = partial(self._admit_all, self.n_seen_ - len(rows), warm=True)
            self._fit_inliers(every[np.argsort(every[:, -1])], fit)
            return
        rows = self._inliers_among(rows, self._in_order)
        if len(rows) > 16 + self.n_stored_ // 16 and self._keeps_all(self.n_stored_ + len(rows)):
            self._index(np.vstack([self._in_order(), rows]))
        else:
            self._admit(rows)

    def _predict(self, Z: Array) -> Array:
        return self._model.ask(self._tree, Z.take(self._columns, axis=1))[0]

    def _jacobian(self, Z: Array) -> Array:
        slopes = np.zeros((len(Z), self.n_outputs_, self.n_features_in_))
        varying = Z.take(self._columns, axis=1)
        slopes[..., self._columns] = self._model.ask(self._tree, varying, slopes=True)[2]
        return slopes

    def _uncertainty(self, Z: Array) -> Array:
        Z = Z.take(self._columns, axis=1)
        variances = self._model.ask(self._tree, Z)[1][:, None]
        # The trend's own error shows as far as the neighbours leave the answer to it.
        of_trend = ((Z @ self._trend_covariance) * Z).sum(axis=2).T
        total: Array = variances * self._calibration + np.minimum(variances, 1) ** 2 * of_trend
        return np.sqrt(total)

    def _state(self) -> Data:
        model = self._model
        return {
            **super()._state(),
            "rows": self._rows[: self.n_stored_].copy(),
            "degree": model.degree,
            "neighbours": model.neighbours,
            "logs": model.logs,
            "trend": model.trend,
        }

    def _restore(self, state: Data) -> None:
        super()._restore(state)
        self._columns = np.flatnonzero(self.x_scaling_.gain)
        self._model = LocalModel(*(state[key] for key in ("degree", "neighbours", "logs", "trend")))
        self._index(state["rows"].copy())

    def _check_settings(self) -> None:
        check_count("degree", self.degree, 0, 2)
        if isinstance(self.metric, str):
            check_choice("metric", self.metric, ("learned", "euclidean"))
        elif np.shape(self.metric) != (self.n_features_in_,):
            raise ValueError(f"metric needs a weight for each of {self.n_features_in_} inputs.")
        else:
            for weight in np.asarray(self.metric).tolist():
                check_number("A weight in the metric", weight, 0)
        check_choice("forget", self.forget, ("crowded", "oldest", "random"))
        check_number("novelty", self.novelty, 0)
        check_flag("warm_start", self.warm_start)
        if self.neighbours is not None:
            check_count("neighbours", self.neighbours, 1, 10_000)
        if self.capacity is not None:
            check_count("capacity", self.capacity, 1)

    def _is_far(self, X: Array) -> bool:
        """Whether these rows are on another scale than the one that the metric was learned on."""
        return bool(np.abs(self.x_scaling_.apply(X)).max() > 10 + np.sqrt(self.n_stored_))

    def _keeps_all(self, count: int) -> bool:
        return not self.novelty and count <= (self.capacity or count)

    def _places(self, Z: Array) -> Array:
        places = np.zeros(Z.shape)
        places[:, self._columns] = Z[:, self._columns] * np.sqrt(self._model.metric)
        return places

    def _noise_at(self, weights: Array) -> Array:
        return self.noise_ * math.sqrt(self._unit) / np.sqrt(weights)[:, None]

    def _rough_errors(self, rows: Array) -> Array:
        return rough_errors(self._records(rows), self._model.metric)

    def _held_out(self, rows: Array, fitted: Mask) -> HeldOut:
        serials = self._rows[: self.n_stored_, -1]
        return partial(held_out, self._model, self._tree, serials, self._records(rows))

    def _in_order(self) -> Array:
        rows = self._rows[: self.n_stored_]
        return rows[np.argsort(rows[:, -1])]

    def _admit_all(self, first_new: int, rows: Array, warm: bool, tune: bool = True) -> None:
        """Take the scaling from all these rows, store what the settings allow, and tune on it."""
        earlier = getattr(self, "_model", None) if warm else None
        X, Y, weights = self._split(rows)
        Z, Y = self._rescale(X, Y)
        columns = np.flatnonzero(self.x_scaling_.gain)
        self._unit = float(np.median(weights))
        trend, self._trend_covariance = fit_trend(
            Z[:, columns], Y, self._precisions(weights), int(self.degree)
        )
        metric, learned = np.ones(len(columns)), np.array_equal(self.metric, "learned")
        if not isinstance(self.metric, str):
            metric = (np.asarray(self.metric) * self.x_scaling_.scale**2)[columns]
        model = guess = LocalModel.first_guess(int(self.degree), trend, metric)
        if earlier and earlier.degree == model.degree and np.array_equal(columns, self._columns):
            logs = earlier.logs if learned else model.logs
            # A neighbourhood that took in the whole memory says nothing of a larger one.
            count = earlier.neighbours if earlier.neighbours < self.n_stored_ else model.neighbours
            model = dataclasses.replace(model, neighbours=count, logs=logs)
        else:
            earlier = None
        self._columns = columns
        self._model = dataclasses.replace(
            model, neighbours=int(self.neighbours or model.neighbours)
        )

        if self.capacity and self.forget == "oldest" and not self.novelty:
            rows = rows[-int(self.capacity) :]
        sure = max(int((rows[:, -1] < first_new).sum()), 1) if self.novelty else len(rows)
        sure = min(sure, int(self.capacity or sure))
        self._index(rows[:sure].copy())
        self._admit(rows[sure:])
        if tune or not earlier or len(earlier.trend) != len(trend):
            self._tune(guess.logs, learned, steps=4 if earlier and learned else 12)
        self._due = self.n_seen_ + max(self.n_stored_ // 2, 1)

    def _tune(self, centre: Array, learn_metric: bool, steps: int) -> None:
        model, outputs = self._model, self.n_outputs_
        self._calibration, noise = (self.y_scaling_.gain > 0) * 1.0, np.zeros(outputs)
        if self.n_stored_ > 2:
            validation = Validation(self._tree, model, centre, learn_metric)
            if validation.varied.any():
                model, loss = validation.descend(model, steps)
                if self.neighbours is None and (new := validation.resize(model, loss)) is not model:
                    model, _ = validation.descend(new, steps // 2)
                self._calibration, noise = validation.calibrate(model)
        self._model = model
        self.noise_ = self._shaped(np.sqrt(noise) * self.y_scaling_.scale, axis=0)
        self._index(self._rows[: self.n_stored_])  # Cuts that suit the new metric.

    def _precisions(self, weights: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.clip(weights / self._unit, 1e-30, 1e12)

    def _records(self, rows: Array) -> Array:
        """Rows as the tree holds them: scaled, and less the trend."""
        X, Y, weights = self._split(rows)
        Z, trend = self.x_scaling_.apply(X).take(self._columns, axis=1), self._model.trend
        misses = self.y_scaling_.apply(Y) - trend[:, 0]
        for column, slopes in zip(Z.T, trend.T[1:], strict=True):  # rounds alike for any batch
            misses -= column[:, None] * slopes
        return np.column_stack([Z, misses, self._precisions(weights), rows[:, -1]])

    def _index(self, rows: Array) -> None:
        self._rows, self._tree = rows, Tree(self._records(rows), self._model.metric)

    def _admit(self, rows: Array) -> None:
        """Store each row that is novel, forgetting another if the memory is full."""
        plain = np.ones(len(self._columns))
        for row, record in zip(rows, self._records(rows), strict=True):
            z = record[: len(plain)]
            if self.novelty and self._tree.nearest(z, plain)[0] < self.novelty**2:
                continue
            slot = self.n_stored_
            if slot >= (self.capacity or np.inf):
                slot = self._forgotten(z, int(row[-1]))
            self._rows = grown(self._rows, slot + 1)
            self._rows[slot] = row
            self._tree.put(slot, record)

    def _forgotten(self, z: Array, serial: int) -> int:
        """The slot of the row that gives way to a new one at ``z``."""
        tree, serials = self._tree, self._rows[: self.n_stored_, -1]
        if self.forget == "oldest":
            return int(serials.argmin())
        slots = np.random.default_rng(serial).integers(tree.size, size=_CANDIDATES)
        if self.forget == "random":
            return int(slots[0])
        # The older of the closest pair among the new row and a few others, with their neighbours.
        plain = np.ones(len(z))
        least, chosen = tree.nearest(z, plain)
        for slot, record in zip(slots, tree.records(slots), strict=True):
            distance, other = tree.nearest(record[: len(z)], plain, other_than=record[-1])
            if distance < least:
                least, chosen = distance, int(slot if serials[slot] < serials[other] else other)
        return chosen
