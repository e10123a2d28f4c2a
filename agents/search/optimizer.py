"""Minimise an expensive function on a box, in one call or one experiment at a time."""

import math
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult

from motorlearn.agents.search.glitches import Review, review
from motorlearn.agents.search.sequential import Sequential
from motorlearn.agents.search.strategy import History, Strategy
from motorlearn.agents.search.trust_region import TrustRegion
from motorlearn.agents.storage.archive import read_archive, write_archive
from motorlearn.arrays import Array, Data, Mask
from motorlearn.files import PathLike
from motorlearn.kernel import one_thread
from motorlearn.options import check_choice, check_count, check_number

MAX_INPUTS = 100
MAX_EVALUATIONS = 10_000
HUGE = 1e150  # Values are clipped to this for the models, whose sums would overflow.

# Each takes its saved state as keyword arguments.
METHODS: dict[str, Callable[..., Strategy]] = {
    "trust-region": TrustRegion,
    "thesis": lambda **state: Sequential(value_based=False, **state),
    "thesis-value": lambda **state: Sequential(value_based=True, **state),
}


class Optimizer:
    """A search that you drive: ``ask`` for a point, evaluate it, and ``tell`` the value.

    Args:
        bounds: A (low, high) pair for each input, or a ``scipy.optimize.Bounds``. Equal bounds
            hold an input fixed.
        method: "trust-region", or the algorithm of thesis section 3.4, exploring by density
            ("thesis") or by value ("thesis-value").
        noisy: Whether one point can give different values. By default a repeat finds out.
        seed: Makes the search repeatable.
    """

    def __init__(
        self,
        bounds: ArrayLike | Bounds,
        *,
        method: str = "trust-region",
        noisy: bool | None = None,
        seed: int | None = None,
    ) -> None:
        self.bounds = _check_bounds(bounds)
        self.method = check_choice("method", method, METHODS)
        if not (noisy is None or isinstance(noisy, bool | np.bool_)):
            raise ValueError(f"noisy must be True, False or None, not {noisy!r}.")
        self.noisy = None if noisy is None else bool(noisy)
        self.seed = None if seed is None else check_count("seed", seed, 0, 2**128)
        self._rng = np.random.default_rng(self.seed)
        self._strategy = METHODS[method]()
        self._free = self.bounds[:, 0] < self.bounds[:, 1]
        self._xs: Array = np.empty((0, len(self.bounds)))
        self._values: Array = np.empty(0)
        self._kinds: list[str] = []
        self._pending: tuple[Array, str] | None = None
        self._varied = False  # whether a repeated point has given another value
        self._review = Review(np.zeros(0, dtype=bool), None)

    @property
    def evaluations(self) -> int:
        """How many values have been told."""
        return len(self._values)

    def ask(self) -> Array:
        """The point to evaluate next. It stays the same until something is told."""
        if self._pending is None:
            self._pending = self._suggest()
        return self._pending[0].copy()

    def tell(self, x: ArrayLike, value: float) -> None:
        """Record the value at any point in the box. NaN or infinity marks a failed evaluation."""
        point, number = self._check_point(x), _check_value(value)
        if self.evaluations >= MAX_EVALUATIONS:
            raise ValueError(f"A search holds at most {MAX_EVALUATIONS:,} evaluations.")
        pending = self._pending
        kind = pending[1] if pending and np.array_equal(pending[0], point) else "given"
        self._xs, self._values, self._kinds, self._pending = (
            np.vstack([self._xs, point]),
            np.append(self._values, number),
            [*self._kinds, kind],
            None,
        )
        self._judge(np.append(self._review.glitches, False))
        if self._free.any():
            self._strategy.observe(self._history())

    def result(self) -> OptimizeResult:
        """The best evaluation so far, with the whole record.

        ``x`` is always an evaluated point and ``fun`` the value seen there. With noise, ``x`` is
        the best by fitted value, which is ``estimate``. ``xs``, ``funs`` and ``kinds`` list
        every evaluation, and ``glitches`` marks those that a repeat has proved wild. If none gave a
        finite value, ``success`` is false and the best is NaN.
        """
        glitches, doubtful = self._review
        unproved = (np.arange(self.evaluations) == doubtful) & glitches.any()
        history = self._history(glitches | unproved)
        success = bool(np.isfinite(history.values).any())
        x, value, estimate = np.full(len(self.bounds), math.nan), math.nan, math.nan
        if success:
            best = int(np.where(np.isfinite(history.values), self._values, math.inf).argmin())
            estimate = float(self._values[best])
            if history.noisy and self._free.any():
                with one_thread():
                    best, estimate = self._strategy.recommend(history)
            x, value = self._xs[best].copy(), float(self._values[best])
        result = OptimizeResult(
            x=x,
            fun=value,
            estimate=estimate,
            success=success,
            status=0 if success else 1,
            message=f"The best of {self.evaluations} evaluations."
            if success
            else "No evaluation has given a finite value.",
            nfev=self.evaluations,
            nit=self.evaluations,
            noisy=bool(history.noisy),
            xs=self._xs.copy(),
            funs=self._values.copy(),
            kinds=np.array(self._kinds, dtype=str),
            glitches=self._review.glitches.copy(),
        )
        if isinstance(self._strategy, Sequential):
            result.prediction_errors = np.array(self._strategy.errors)
        return result

    def save(self, path: PathLike) -> None:
        """Write the search to a file, from which it carries on exactly as it would have."""
        state = {
            "settings": self._settings(),
            "xs": self._xs,
            "values": self._values,
            "kinds": self._kinds,
            "pending": self._pending,
            "varied": self._varied,
            "glitches": self._review.glitches,
            "rng": self._rng,
            "strategy": self._strategy.to_data(),
        }
        write_archive(path, "search", state)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a search that ``save`` or ``minimize`` wrote."""
        state = read_archive(path, "search")
        self = cls(**state["settings"])
        self._xs, self._values, self._kinds = state["xs"], state["values"], state["kinds"]
        self._pending, self._varied, self._rng = state["pending"], state["varied"], state["rng"]
        self._strategy = METHODS[self.method](**state["strategy"])
        self._review = self._reviewed(state.get("glitches", np.zeros(self.evaluations, dtype=bool)))
        return self

    def _settings(self) -> Data:
        bounds = self.bounds.tolist()
        return {"bounds": bounds, "method": self.method, "noisy": self.noisy, "seed": self.seed}

    def _reviewed(self, glitches: Mask) -> Review:
        if self.noisy is False or self.method != "trust-region" or not self._free.any():
            return Review(glitches, None)
        return review(*self._history(glitches)[:2], glitches)

    def _judge(self, glitches: Mask) -> None:
        """Look for glitches and noise, now that there is one more value."""
        self._review = self._reviewed(glitches)
        sound = np.flatnonzero(np.isfinite(self._values) & ~self._review.glitches)
        if (self._review.glitches != glitches).any():  # They may have passed for noise.
            self._varied, rows = False, sound
        else:
            rows = sound[-1:]
        for row in rows:
            repeats = self._values[sound][(self._xs[sound] == self._xs[row]).all(1)]
            self._varied |= any(not math.isclose(y, repeats[0], rel_tol=1e-12) for y in repeats)

    def _has_reached(self, goal: float) -> bool:
        reached = np.isfinite(self._values) & ~self._review.glitches & (self._values <= goal)
        doubtful = self._review.doubtful
        return bool(reached.any()) and (doubtful is None or not reached[doubtful])

    def _history(self, glitches: Mask | None = None) -> History:
        low, high = self.bounds[self._free].T
        sound = np.isfinite(self._values) & ~(
            self._review.glitches if glitches is None else glitches
        )
        values = np.where(sound, self._values.clip(-HUGE, HUGE), math.inf)
        noisy = (self._varied or None) if self.noisy is None else self.noisy
        return History((self._xs[:, self._free] - low) / (high - low), values, noisy)

    def _suggest(self) -> tuple[Array, str]:
        x = self.bounds[:, 0].copy()
        if not self._free.any():
            return x, "repeat" if self.evaluations else "explore"
        if self._review.doubtful is not None:
            return self._xs[self._review.doubtful].copy(), "repeat"
        history = self._history()
        with one_thread():
            point, kind = self._strategy.suggest(history, self._rng)
        if kind == "repeat":  # Scaling back could change the last digit.
            return self._xs[(history.points == point).all(1).argmax()].copy(), kind
        low, high = self.bounds[self._free].T
        x[self._free] = np.clip(low * (1 - point) + high * point, low, high)
        return x, kind

    def _check_point(self, x: ArrayLike) -> Array:
        point = np.atleast_1d(_numbers("A point", x))
        if point.shape != (len(self.bounds),):
            raise ValueError(f"A point must have shape ({len(self.bounds)},), not {point.shape}.")
        for index, (entry, (low, high)) in enumerate(zip(point, self.bounds, strict=True)):
            if not low <= entry <= high:
                raise ValueError(f"Input {index} is {entry}, outside its bounds [{low}, {high}].")
        return point


def minimize(
    function: Callable[[Array], float],
    bounds: ArrayLike | Bounds,
    budget: int = 100,
    *,
    x0: ArrayLike | None = None,
    target: float | None = None,
    method: str = "trust-region",
    noisy: bool | None = None,
    seed: int | None = None,
    checkpoint: PathLike | None = None,
) -> OptimizeResult:
    """Minimise ``function`` within ``bounds``, calling it at most ``budget`` times.

    If the function raises or the run is interrupted, the exception carries the search as its
    ``optimizer`` attribute, and a note that names a file which holds it too.

    Args:
        function: Takes a vector and returns a number, which is NaN where it cannot be evaluated.
        bounds, method, noisy, seed: As for :class:`Optimizer`.
        budget: The number of evaluations, counting those in the checkpoint.
        x0: A point to evaluate first.
        target: Stop once a value is this low.
        checkpoint: A file that is rewritten after every evaluation, and resumed if it exists.

    Returns:
        What :meth:`Optimizer.result` returns.
    """
    if not callable(function):
        raise ValueError(f"function must be callable, not {function!r}.")
    optimizer = Optimizer(bounds, method=method, noisy=noisy, seed=seed)
    budget = check_count("budget", budget, 1, MAX_EVALUATIONS)
    goal = -math.inf if target is None else check_number("target", target)
    first = None if x0 is None else optimizer._check_point(x0)
    if not optimizer._free.any():
        budget = 1
    if checkpoint is not None:
        optimizer = _resume(optimizer, checkpoint)
    try:
        while optimizer.evaluations < budget and not optimizer._has_reached(goal):
            x = optimizer.ask() if first is None or optimizer.evaluations else first
            optimizer.tell(x, function(x.copy()))
            if checkpoint is not None:
                optimizer.save(checkpoint)
    except BaseException as error:
        _rescue(optimizer, checkpoint, error)
        raise
    return optimizer.result()


def _resume(fresh: Optimizer, path: PathLike) -> Optimizer:
    if not Path(path).exists():
        fresh.save(path)  # A path that cannot be written should cost no evaluation.
        return fresh
    saved = Optimizer.load(path)
    for name, value in saved._settings().items():
        if value != (asked := fresh._settings()[name]):
            raise ValueError(f"{path} holds a search with {name}={value!r}, not {asked!r}.")
    return saved


def _rescue(optimizer: Optimizer, path: PathLike | None, error: BaseException) -> None:
    """Leave the evaluations on the exception and on disk, without hiding what went wrong."""
    with suppress(AttributeError):  # Frozen exceptions take no attributes.
        error.optimizer = optimizer  # type: ignore[attr-defined]
    if optimizer.evaluations:
        with suppress(OSError, AttributeError):
            path = path or Path(tempfile.mkdtemp(prefix="motorlearn-")) / "search.npz"
            optimizer.save(path)
            error.add_note(
                f"The {optimizer.evaluations} evaluations so far are saved. "
                f"To carry on, call minimize again with checkpoint={str(path)!r}."
            )


def _numbers(what: str, given: Any) -> Array:
    """Real numbers as floats. NumPy alone would take None as NaN and drop imaginary parts."""
    with suppress(TypeError, ValueError, OverflowError):
        array = np.asarray(given)
        if array.dtype.kind in "biufO":
            return np.array([float(entry) for entry in array.flat]).reshape(array.shape)
    raise ValueError(
        f"{what} must hold only real numbers, not {' '.join(repr(given).split())[:80]}."
    )


def _check_value(value: Any) -> float:
    array = _numbers("The function's value", value)
    if array.size != 1:
        raise ValueError(f"The function's value must be one number, not of shape {array.shape}.")
    return float(array.item())


def _check_bounds(bounds: Any) -> Array:
    if isinstance(bounds, Bounds):
        bounds = np.column_stack([bounds.lb, bounds.ub])
    box = _numbers("bounds", bounds)
    if box.ndim != 2 or box.shape[1] != 2 or not 1 <= len(box) <= MAX_INPUTS:
        raise ValueError(
            f"bounds must be a list of 1 to {MAX_INPUTS} (low, high) pairs, "
            f"not of shape {box.shape}."
        )
    for index, (low, high) in enumerate(box.tolist()):
        if not math.isfinite(high - low):
            raise ValueError(f"The bounds of input {index} must be finite, not ({low}, {high}).")
        if low > high:
            raise ValueError(f"The bounds of input {index} are reversed: {low} is above {high}.")
    box.flags.writeable = False
    return box
