"""The protocol that every regressor follows, and the built-in ones by name."""

from pkgutil import resolve_name
from typing import Protocol, Self

from numpy.typing import ArrayLike

from motorlearn.arrays import Array
from motorlearn.options import check_choice

REGRESSORS = {
    "hyperbf": "hyperbf:HyperBF",
    "lwr": "local:LocalRegression",
    "rbf": "rbf:RBF",
}


class Regressor(Protocol):
    """A scikit-learn estimator with derivatives and an uncertainty.

    Every result drops its outputs axis if ``y`` was one-dimensional. The built-in ones also have
    ``kernel()``: ``predict`` and ``jacobian`` for one row, as a compiled snapshot of the fit.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit anew. Sample weights are precisions."""

    def predict(self, X: ArrayLike) -> Array:
        """The fitted values, (rows, outputs)."""

    def jacobian(self, X: ArrayLike) -> Array:
        """The derivatives of ``predict``, (rows, outputs, inputs)."""

    def uncertainty(self, X: ArrayLike) -> Array:
        """The standard deviation of ``predict``, without the data's noise, (rows, outputs)."""


def make_regressor(regressor: str | Regressor) -> Regressor:
    """An unfitted regressor: a built-in one by name, or a copy with the settings of a given one."""
    from sklearn.base import clone

    if isinstance(regressor, str):
        place = REGRESSORS[check_choice("regressor", regressor, REGRESSORS)]
        regressor = resolve_name(f"motorlearn.agents.models.{place}")()
    fresh: Regressor = clone(regressor, safe=False)
    return fresh
