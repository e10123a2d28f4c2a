"""Fitting without outliers: fit, set aside the rows that stand out, and fit again.

Rows that are set aside are kept, and judged again as rows are added, since the first row of a
narrow feature looks just like a glitch.
"""

from collections.abc import Callable
from typing import ClassVar, cast

import numpy as np

from motorlearn.agents.models.estimator import Estimator
from motorlearn.agents.models.outliers import FAR, LEAST_ROWS, HeldOut, find_extremes, find_outliers
from motorlearn.agents.models.regressor import make_regressor
from motorlearn.arrays import Array, Data, Indices, Mask
from motorlearn.options import check_flag

_ROUNDS = 6
_FEW_ROWS = 100


class RobustEstimator(Estimator):
    """The base of the regressors that set outliers aside.

    Its tables of rows hold the inputs, the outputs, the weight and a serial number.
    """

    _is_sharp: ClassVar[bool] = False  # whether it can judge a few rows without a second opinion

    robust: bool
    _aside: Array  # the table of the outliers

    @property
    def outliers_(self) -> tuple[Array, Array]:
        """The ``X`` and ``y`` of the rows that are set aside, oldest first."""
        X, Y, _ = self._split(self._aside.copy())
        return X, self._shaped(Y)

    def _places(self, Z: Array) -> Array:
        """Scaled inputs, under the metric that says which rows are neighbours."""
        raise NotImplementedError

    def _noise_at(self, weights: Array) -> Array:
        """The standard deviation of the noise in rows of these weights, (rows, outputs)."""
        raise NotImplementedError

    def _rough_errors(self, rows: Array) -> Array:
        """Residuals (rows, outputs) that cost little, and are large at least at the outliers."""
        raise NotImplementedError

    def _held_out(self, rows: Array, fitted: Mask) -> HeldOut:
        """The present fit's errors at these rows, in scaled units, if each were left out of it."""
        raise NotImplementedError

    def _screens(self) -> bool:
        """Whether these settings set outliers aside."""
        return check_flag("robust", self.robust)

    def _split(self, rows: Array) -> tuple[Array, Array, Array]:
        """The inputs, outputs and weights in a table."""
        return rows[:, : self.n_features_in_], rows[:, self.n_features_in_ : -2], rows[:, -2]

    def _fit_inliers(self, rows: Array, fit: Callable[[Array], None]) -> None:
        """Leave the state that ``fit`` gives on the table without its outliers."""
        screens = self._screens() and len(rows) >= LEAST_ROWS
        before = dict(vars(self))
        states: dict[bytes, Data] = {}  # the attributes after each fit, by the rows left out

        def fit_without(out: Mask) -> bool:
            """Whether this is a new choice of rows."""
            new = (key := out.tobytes()) not in states
            self.__dict__ = states.setdefault(key, dict(before))
            if new:
                fit(rows[~out])
                self._aside = rows[out]
            return new

        fit_without(out := np.zeros(len(rows), dtype=bool))
        if not screens:
            return
        # Outliers can bend the first fit enough to hide, above all among few rows. So mere suspects
        # are left out, and have to be confirmed by the fit without them.
        suspicious = float(np.clip(np.sqrt(len(rows)) / 2 - 0.5, 2.5, FAR))
        out = self._outliers(rows, ~out, suspicious) | self._extremes(rows)
        if out.any() and len(rows) <= _FEW_ROWS and not self._is_sharp:
            fit_without(self._second_opinion(rows))
            return
        if not fit_without(out):
            return
        for attempt in range(_ROUNDS):
            found = self._outliers(rows, ~out, _confirming(len(rows)))
            if attempt < _ROUNDS // 2 and suspicious < FAR and found.any():  # More may be hiding.
                more = self._outliers(rows, ~out, suspicious) | found | out
                found = found if more.tobytes() in states else more
            if not fit_without(out := found):
                return

    def _extremes(self, rows: Array) -> Mask:
        X, Y, _ = self._split(rows)
        return find_extremes(Y, lambda: self._places(self.x_scaling_.apply(X)))

    def _second_opinion(self, rows: Array) -> Mask:
        """The outliers among a few rows, where only a Gaussian process is sharp enough to tell."""
        judge = make_regressor("hyperbf").fit(*self._split(rows))
        return np.isin(np.arange(len(rows)), cast(RobustEstimator, judge)._aside[:, -1])

    def _inliers_among(self, new: Array, held: Callable[[], Array]) -> Array:
        """The rows to add to a fit that ``held`` gives the table of; the others are set aside."""
        if not self._screens():
            return new
        X, Y, weights = self._split(new)
        Z, noise = self.x_scaling_.apply(X), self._noise_at(weights) * self.y_scaling_.gain
        least = np.abs(self.y_scaling_.apply(Y) - self._predict(Z)) / FAR
        if (least <= noise).all() or (least <= np.hypot(noise, self._uncertainty(Z))).all():
            return new
        old, waiting = held(), np.vstack([self._aside, new])
        if (count := len(old) + len(waiting)) < LEAST_ROWS:
            return new
        fitted = np.arange(count) < len(old)
        out = self._outliers(np.vstack([old, waiting]), fitted, _confirming(count))[~fitted]
        self._aside = waiting[out]
        return waiting[~out]

    def _outliers(self, rows: Array, fitted: Mask, limit: float) -> Mask:
        X, Y, _ = self._split(rows)

        def held_out(some: Indices) -> HeldOut:
            return self._held_out(rows[some], fitted[some])

        return find_outliers(
            self.y_scaling_.apply(Y),
            fitted,
            limit,
            lambda: self._places(self.x_scaling_.apply(X)),
            lambda: self._rough_errors(rows),
            held_out,
        )

    def _state(self) -> Data:
        return {**super()._state(), "aside": self._aside}

    def _restore(self, state: Data) -> None:
        super()._restore(state)
        self._aside = state.get("aside", np.empty((0, self.n_features_in_ + self.n_outputs_ + 2)))


def table(*columns: Array, first: int = 0) -> Array:
    """Inputs, outputs and weights side by side, with serial numbers from ``first``."""
    return np.column_stack([*columns, first + np.arange(len(columns[0]))])


def _confirming(rows: int) -> float:
    """The limit that confirms an outlier. Few rows give only a rough standard deviation."""
    return FAR * (1 + (LEAST_ROWS / rows) ** 2)
