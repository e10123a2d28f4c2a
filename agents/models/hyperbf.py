"""HyperBF networks: Gaussians on fewer centres than rows, under a learned metric (2.2.3)."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from motorlearn.agents.models.features import Features, cover
from motorlearn.agents.models.likelihood import Hyperparameters
from motorlearn.agents.models.metric_rules import Settings, fit_by_rule
from motorlearn.agents.models.metric_search import maximise_likelihood
from motorlearn.agents.models.network_estimator import (
    DEFAULT_CENTRES,
    MOST_CENTRES,
    NetworkEstimator,
)
from motorlearn.agents.models.posterior import Posterior
from motorlearn.agents.models.robust import table
from motorlearn.arrays import Array, Data, Mask
from motorlearn.options import check_choice, check_count, check_flag, check_number

Rows = tuple[Array, Array, Array]  # scaled inputs, one scaled output, and weights

# Each method, with its default for max_iter.
METHODS = {
    "likelihood": 50,
    "derivative": 4,
    "derivative_root": 4,
    "levenberg_marquardt": 30,
    "fixed": 0,
}
_WARM_STEPS = 4
_REFUTED = 4  # Rows that multiply the mean misfit by this are unlike those that set the metric.
_RULE_CENTRES = 500  # The thesis's methods refit many times, so by default they take fewer.
_MOST_MOVING = 2000  # coordinates of centres
_MOST_PAIRED = 64  # inputs, for the searches whose arrays hold every pair of them


class HyperBF(NetworkEstimator):
    """A network of Gaussians with its own metric for each output, plus a polynomial tail.

    By default the marginal likelihood sets the metric, the noise and the tail's priors, and the
    centres are the fewest rows that lose no accuracy.

    Args:
        centers: The most centres for an output, or the centres themselves, (centres, inputs).
        metric: "diagonal", or "full" to find directions that mix the inputs.
        method: How the metric is found: "likelihood"; "derivative" or "derivative_root" (eq. 2.12
            on the mean squared derivatives, or on their square roots); "levenberg_marquardt"; or
            "fixed". All but the first regularise by generalised cross-validation.
        degree: The degree of the tail: 0, 1 or 2.
        width: 1 / k of eq. 2.12, for the methods other than "likelihood". By default it is
            cross-validated.
        initial_metric: The W to start from, in the inputs' units: its diagonal, or the matrix.
        move_centers: Whether Levenberg–Marquardt moves the centres off the rows.
        max_iter: The most steps in a search for the metric.
        search_rows: The most rows on which the metric is sought. The fit uses every row.
        min_distance: ``partial_fit`` skips a row that is this near an earlier one under every
            output's metric (4.5.2).
        warm_start: Whether ``fit`` starts from the previous metric.
        robust: Whether outliers are set aside. The thesis's methods never do so.
    """

    _saved = ("n_iter_", "_searched_rows", "_fresh_rows")
    _is_sharp = True

    n_iter_: int  # the most steps that an output's last search took, on its full set of rows
    _found: list[Hyperparameters]  # by output; empty unless the likelihood set them
    _searched_rows: int  # the number of rows at the last search for the metric
    _fresh_rows: int  # and at the last one that did not rest on a warm start alone

    def __init__(
        self,
        centers: int | ArrayLike | None = None,
        *,
        metric: str = "diagonal",
        method: str = "likelihood",
        degree: int = 1,
        width: float | None = None,
        initial_metric: ArrayLike | None = None,
        move_centers: bool = False,
        max_iter: int | None = None,
        search_rows: int = 1000,
        min_distance: float = 0.0,
        warm_start: bool = False,
        robust: bool = True,
    ) -> None:
        self.centers = centers
        self.metric = metric
        self.method = method
        self.degree = degree
        self.width = width
        self.initial_metric = initial_metric
        self.move_centers = move_centers
        self.max_iter = max_iter
        self.search_rows = search_rows
        self.min_distance = min_distance
        self.warm_start = warm_start
        self.robust = robust

    def _fit(self, X: Array, Y: Array, weights: Array) -> None:
        self._refit(table(X, Y, weights), check_flag("warm_start", self.warm_start))

    def _screens(self) -> bool:
        return super()._screens() and self.method == "likelihood"

    def _update(self, X: Array, Y: Array, weights: Array) -> None:
        """Keep the metric, unless the rows have doubled since it was found or these refute it."""
        if self.x_scaling_.wakes(X) or self.y_scaling_.wakes(Y):
            self._refit(self._all_rows(X, Y, weights), warm=False)
            return
        novel = self._novel(self.x_scaling_.apply(X))
        new = table(X[novel], Y[novel], weights[novel], first=len(self._X) + len(self._aside))
        if not (len(new) and len(new := self._inliers_among(new, self._fitted_rows))):
            return
        X, Y, weights = self._split(new)
        self._X, self._Y = np.vstack([self._X, X]), np.vstack([self._Y, Y])
        self._weights = np.append(self._weights, weights)
        if len(self._X) >= 2 * self._searched_rows:
            self._refit(self._all_rows(), warm=True)
            return
        Z, targets, posteriors = self.x_scaling_.apply(X), self.y_scaling_.apply(Y), []
        for k, earlier in enumerate(self._posteriors):
            fit = earlier.updated(Z, targets[:, k], self._relative(weights))
            if fit.worst > max(2 * earlier.worst, fit.noise + fit.jitter):
                fit = self._with_new_centres(k, fit)
            else:  # The bar for new centres must not creep up row by row.
                fit = fit._replace(worst=earlier.worst)
            if self._found and fit.scale() > _REFUTED * earlier.scale():
                self._refit(self._all_rows(), warm=False)
                return
            posteriors.append(fit)
        self._adopt(posteriors)

    def _refit(self, rows: Array, warm: bool) -> None:
        self._fit_screened(rows, partial(self._search, warm=warm))

    def _search(self, X: Array, Y: Array, weights: Array, warm: bool) -> None:
        """Find each output's metric and fit it."""
        shape = X.shape[1], Y.shape[1]
        warm = warm and self.__sklearn_is_fitted__()
        warm = warm and shape == (len(self.x_scaling_.mean), len(self.y_scaling_.mean))
        earlier = self.x_scaling_.gain if warm else None
        Z, targets, weights = self._keep(X, Y, weights)
        settings = self._settings(len(X))
        if earlier is None:
            metrics = [self._initial_metric()] * Y.shape[1]
        else:
            change = earlier * self.x_scaling_.scale * (self.x_scaling_.gain > 0)
            metrics = [network.metric * change for network in self._networks]
        # A metric from far fewer rows may be a poor local optimum, so it must beat a fresh one.
        afresh = not (warm and self._fresh_rows / 1.5 < len(X) < 1.5 * self._fresh_rows)

        found, posteriors, self.n_iter_ = [], [], 0
        for k, metric in enumerate(metrics):
            rows = Z, np.ascontiguousarray(targets[:, k]), weights
            if self.method == "likelihood":
                start = None if metric is None else self._start(k, metric, warm)
                best, steps = _likeliest(rows, settings, start, afresh)
                if settings.move:  # A few free centres need another metric than many fixed ones.
                    refine = settings._replace(method="levenberg_marquardt")
                    fit, steps = fit_by_rule(*rows, best.metric, refine)
                else:
                    fit = fit_given(*rows, best, settings.degree, settings.centres, settings.most)
                    found.append(best)
            else:
                fit, steps = fit_by_rule(*rows, metric, settings)
            posteriors.append(fit)
            self.n_iter_ = max(self.n_iter_, steps)
        self._found, self._searched_rows = found, len(X)
        self._fresh_rows = len(X) if afresh else self._fresh_rows
        self._adopt(posteriors)

    def _start(self, output: int, metric: Array, warm: bool) -> Hyperparameters:
        # A rotation, which changes no distance, makes any metric triangular.
        if np.tril(metric, -1).any():
            metric = np.linalg.qr(metric).R
        if warm and self._found:
            return self._found[output]._replace(metric=metric)
        return Hyperparameters(metric, 1.0, 1e-2, np.empty(0))

    def _with_new_centres(self, output: int, fit: Posterior) -> Posterior:
        """The fit under the same metric, with centres that cover the new rows too."""
        settings = self._settings(len(self._X))
        if settings.centres is not None or settings.move:
            return fit
        target = self.y_scaling_.apply(self._Y)[:, output]
        rows = self.x_scaling_.apply(self._X), target, self._relative(self._weights)
        if self._found:
            degree = fit.features.factors.shape[1]
            return fit_given(*rows, self._found[output], degree, None, settings.most)
        return fit_by_rule(*rows, fit.features.metric, settings._replace(method="fixed"))[0]

    def _novel(self, Z: Array) -> Mask:
        """Which rows are at least ``min_distance`` from every row that is kept before them."""
        kept = np.ones(len(Z), dtype=bool)
        if not (least := check_number("min_distance", self.min_distance, 0.0)):
            return kept
        metrics = np.array([network.metric for network in self._networks])
        points = np.vstack([self.x_scaling_.apply(self._X), Z]) @ metrics.transpose(0, 2, 1)
        end = len(self._X)
        for row, point in enumerate(points[:, end:].transpose(1, 0, 2).copy()):
            nearest = [
                cdist([at], each[:end]).min() for at, each in zip(point, points, strict=True)
            ]
            kept[row] = max(nearest) >= least
            points[:, end] = point
            end += int(kept[row])
        return kept

    def _settings(self, rows: int) -> Settings:
        method = check_choice("method", self.method, METHODS)
        check_number("min_distance", self.min_distance, 0.0)
        if self.width is not None and method == "likelihood":
            raise ValueError("The likelihood sets the width; to fix it, use method='fixed'.")
        centres, count = self._checked_centres()
        size, move = self.n_features_in_, check_flag("move_centers", self.move_centers)
        full = check_choice("metric", self.metric, ("diagonal", "full")) == "full"
        if size > _MOST_PAIRED and (full or move or method == "levenberg_marquardt"):
            raise ValueError(
                "A full metric, moving centres and Levenberg–Marquardt take at most "
                f"{_MOST_PAIRED} inputs, not {size}."
            )
        if count is None and move:
            count = min(max(rows // (3 * size + 3), 1), 50, _MOST_MOVING // size)
        elif count is None and method == "levenberg_marquardt":
            count = min(max(rows // 2, 1), _RULE_CENTRES)  # An exact fit has no slope.
        count = count or (DEFAULT_CENTRES if method == "likelihood" else _RULE_CENTRES)
        if move and count * size > _MOST_MOVING:
            raise ValueError(
                f"At most {_MOST_MOVING:,} coordinates can move, not {count:,} centres of {size}."
            )
        steps = METHODS[method] if self.max_iter is None else self.max_iter
        return Settings(
            method=method,
            full=full,
            degree=self._checked_degree(self.degree, 0, 2),
            centres=centres,
            most=count,
            move=move,
            k=None if self.width is None else 1 / check_number("width", self.width, 1e-6, 1e6),
            steps=check_count("max_iter", steps, 0, 10_000),
            search_rows=check_count("search_rows", self.search_rows, 3, MOST_CENTRES),
            inputs=self.x_scaling_,
        )

    def _initial_metric(self) -> Array | None:
        if self.initial_metric is None:
            return None
        metric, size = np.asarray(self.initial_metric, dtype=float), self.n_features_in_
        if metric.shape not in ((size,), (size, size)) or not np.isfinite(metric).all():
            raise ValueError(
                f"initial_metric must be finite, of shape ({size},) or ({size}, {size})."
            )
        square: Array = np.diag(metric) if metric.ndim == 1 else metric
        return square * self.x_scaling_.scale

    def _state(self) -> Data:
        return {**super()._state(), "found": [each._asdict() for each in self._found]}

    def _restore(self, state: Data) -> None:
        super()._restore(state)
        self._found = [Hyperparameters(**each) for each in state["found"]]


def _likeliest(
    rows: Rows, settings: Settings, start: Hyperparameters | None, afresh: bool
) -> tuple[Hyperparameters, int]:
    return maximise_likelihood(
        *rows,
        degree=settings.degree,
        full=settings.full,
        start=start,
        afresh=afresh,
        steps=settings.steps if afresh else min(settings.steps, _WARM_STEPS),
        most_rows=settings.search_rows,
    )


def fit_given(
    Z: Array,
    target: Array,
    weights: Array,
    given: Hyperparameters,
    degree: int,
    centres: Array | None = None,
    most: int = DEFAULT_CENTRES,
) -> Posterior:
    """The fit under known hyperparameters, on the given centres or on the best ``most`` rows."""
    # Centres are added until what they leave out is small beside the noise that the rows leave in.
    tolerance = (given.noise / weights.max() + given.jitter) * min(0.03, 30 / len(Z))

    def features(candidates: Array) -> Features:
        return Features.gaussian(
            given.metric,
            candidates,
            degree,
            most,
            tolerance=tolerance / given.signal,
            amplitude=np.sqrt(given.signal),
            tail_deviations=np.sqrt(given.tail),
        )

    chosen = cover(features, Z, most) if centres is None else features(centres)
    return Posterior.prior(chosen, given.noise, given.jitter).updated(Z, target, weights)
