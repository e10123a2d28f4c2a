"""The default search: descents in a trust region on a local surrogate, one after another."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from motorlearn.agents.search.acquisition import best_step
from motorlearn.agents.search.strategy import History, Suggestion, spread_out
from motorlearn.agents.search.surrogate import Surrogate
from motorlearn.agents.search.warps import WARPS, Warp
from motorlearn.arrays import Array, Data, Indices

# Lengths are in widths of the box.
FIRST_SPAN = 0.5  # The first points keep to this much of the box, around its middle.
FIRST_RADIUS, MAX_RADIUS = 0.3, 0.5
GROW, SHRINK = 2.0, 0.85
FINE_STEP = 1e-6  # The leading descent ends on steps this short,
COARSE_STEP = 1e-2  # and one that cannot catch up ends on these.
MAX_NEIGHBOURS = 200
# The share of the model's uncertainty that counts towards an improvement. With noise only points
# that lie well apart reveal a slope.
CURIOSITY, NOISY_CURIOSITY = 0.5, 1.5

_SAVED = (
    *("start", "centre", "radius", "descending", "stalls", "misses", "repeated", "noisy"),
    *("tolerated", "settings", "minima"),
)


class View(NamedTuple):
    """A surrogate of the evaluations in ``rows``, around the first of them."""

    rows: Indices
    model: Surrogate
    warp: Warp
    settings: dict[str, Array]  # what each warp's fit ended on

    @property
    def centre(self) -> int:
        return int(self.rows[0])

    def value(self, rise: float = 0.0) -> float:
        """The fitted value at the centre plus a ``rise`` of the model, in the function's units."""
        return self.warp.restore(float(self.warp.values[0] + self.model.level + rise))


@dataclass
class TrustRegion:
    """Spread a few points, descend from the best until the steps vanish, and start again."""

    start: int = 0  # the first evaluation of this descent
    centre: int = 0  # its best one, by fitted value if they are noisy
    radius: float = FIRST_RADIUS
    descending: bool = False  # whether it has got past spreading points
    stalls: int = 0  # suggestions in a row that promised nothing
    misses: int = 0  # evaluations in a row that gained nothing
    repeated: bool = False  # whether this descent has checked for noise
    noisy: bool = False  # whether `settings` were fitted as noisy
    tolerated: float | None = None  # The pending step must go below this, or the region shrinks.
    settings: dict[str, Array] = field(default_factory=dict)
    minima: list[tuple[float, int]] = field(default_factory=list)  # how low descents ended, where

    def suggest(self, history: History, rng: np.random.Generator) -> Suggestion:
        if bool(history.noisy) != self.noisy:  # Noise has misled the settings and the radius.
            self.noisy, self.settings = bool(history.noisy), {}
            self.radius, self.stalls = FIRST_RADIUS, 0
        opened = len(history.values) - self.start >= history.points.shape[1] + 4
        view = None
        if opened:
            if not (self.noisy and self.descending):
                self.centre = self.start + int(history.values[self.start :].argmin())
            view = _view(history, self.centre, self.settings, self.start)
        if view and (suggestion := self._descend(history, view, rng)):
            return suggestion
        if view or self.descending:  # It has converged, or reached a plateau.
            self._restart(history, view)
        span = 1.0 if opened or self.start else FIRST_SPAN
        return Suggestion(spread_out(history.points, rng, span), "explore")

    def observe(self, history: History) -> None:
        if self.tolerated is None:
            return
        step = float(np.abs(history.points[-1] - history.points[self.centre]).max())
        self.misses = 0 if history.values[-1] < self.tolerated else self.misses + 1
        self.tolerated = None
        if not history.noisy and (history.points[:-1] == history.points[-1]).all(1).any():
            self._restart(history, None)  # Rounding took the step back to a known point.
        elif not self.misses:
            self.radius = min(MAX_RADIUS, max(self.radius, GROW * step))
        elif step > 0.3 * self.radius:
            self.radius = max(self.radius / 2, SHRINK * min(self.radius, step))
        elif not self.noisy:  # A short step that fails says little about the region.
            self.radius *= SHRINK

    def recommend(self, history: History) -> tuple[int, float]:
        lowest = int(history.values.argmin())
        centres = [centre for _, centre in sorted(self.minima)[:3]]
        if self.descending or not centres:
            centres.append(self.centre if self.descending else lowest)
        # Later descents have often added evidence about earlier minima.
        views = [view for centre in centres if (view := _view(history, centre, {}, 0))]
        if not views:
            return lowest, float(history.values[lowest])
        best = min(views, key=View.value)
        return best.centre, best.value()

    def to_data(self) -> Data:
        return {name: getattr(self, name) for name in _SAVED}

    def _descend(self, history: History, view: View, rng: np.random.Generator) -> Suggestion | None:
        """The next point of this descent, unless it is over."""
        self.centre, self.settings, self.descending = view.centre, view.settings, True
        centre, inputs = history.points[view.centre], history.points.shape[1]
        low, high = np.maximum(-self.radius, -centre), np.minimum(self.radius, 1 - centre)
        failures = history.points[np.isinf(history.values)] - centre
        curiosity = NOISY_CURIOSITY if self.noisy else CURIOSITY
        step, gain = best_step(view.model, low, high, failures, curiosity, rng)

        # A fit cannot tell noise from roughness, but one repeat can.
        suspect = self.stalls or self.misses > inputs + 3 or view.model.noise > gain > 0
        if suspect and history.noisy is None and not self.repeated:
            self.repeated = True
            return Suggestion(centre, "repeat")

        self.stalls = self.stalls + 1 if self._is_spent(view, step, gain) else 0
        visits = np.sum(np.abs(history.points - centre - step).max(1) < 1e-13)
        if self.noisy:
            if self.stalls > 2 * inputs + 2:
                return None
            if visits > 2:  # The model may be taking a narrow feature for noise.
                step = rng.uniform(low, high)
            self.tolerated = view.value(2 * view.model.noise)
        else:
            if self.stalls > 1 or visits:
                return None
            self.tolerated = float(history.values[view.centre])
        return Suggestion(centre + step, "optimise")

    def _is_spent(self, view: View, step: Array, gain: float) -> bool:
        """Whether a step with this expected gain is not worth an evaluation."""
        leader, _ = min(self.minima, default=(math.inf, 0))
        trailing = view.value(-10 * max(gain, 0)) > leader
        if self.noisy and gain < (0.1 if trailing else 0.003) * view.model.noise:
            return True
        return bool(np.abs(step).max() < (COARSE_STEP if trailing else FINE_STEP))

    def _restart(self, history: History, view: View | None) -> None:
        value = view.value() if view and self.noisy else float(history.values[self.centre])
        self.minima.append((value, self.centre))
        self.start, self.radius, self.settings = len(history.values), FIRST_RADIUS, {}
        self.stalls = self.misses = 0
        self.descending = self.repeated = False


def _view(history: History, centre: int, settings: dict[str, Array], start: int) -> View | None:
    """The surrogate around ``centre`` or, with noise, its best neighbour from ``start`` on."""
    view = _fit(history, centre, settings)
    if view and history.noisy:
        mean, _ = view.model.predict(view.model.offsets)
        best = int(view.rows[np.where(view.rows >= start, mean, np.inf).argmin()])
        if best != centre:
            return _fit(history, best, view.settings)
    return view


def _fit(history: History, centre: int, settings: dict[str, Array]) -> View | None:
    """The likeliest warp's fit to the points nearest ``centre``, unless they are flat or failed."""
    offsets = history.points - history.points[centre]
    distances = (offsets * offsets).sum(1)
    distances[centre] = -1
    rows = np.argsort(distances, kind="stable")
    wanted = MAX_NEIGHBOURS if history.noisy else min(20 * offsets.shape[1] + 10, MAX_NEIGHBOURS)
    rows = rows[np.isfinite(history.values[rows])][:wanted]
    values = history.values[rows]
    if len(rows) < 3 or rows[0] != centre or values.min() == values.max():
        return None
    fits, settings = [], dict(settings)
    for name, (transform, handicap) in WARPS.items():
        warp = transform(values)
        model = Surrogate(offsets[rows], warp.values, settings.get(name), bool(history.noisy))
        settings[name] = model.settings
        loss = model.loss - np.log(warp.slopes[1:]).sum() + handicap
        fits.append((loss, View(rows, model, warp, settings)))
    return min(fits, key=lambda fit: fit[0])[1]
