"""Learning a reward from few samples.

    r = smooth(z) + jump·[z in a region] + [the step terminates]·final(z)

Most rewards are a short formula, which a few more samples than it has terms determine exactly.
Otherwise the smooth part is a sum of shapes that promises little beyond what has been seen.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from motorlearn.agents.dynamics import dictionary as role
from motorlearn.agents.dynamics.dictionary import make_dictionary
from motorlearn.agents.dynamics.distance import fit_distance
from motorlearn.agents.dynamics.pursuit import EXACT, Pursuit
from motorlearn.agents.dynamics.region import find_region, split_levels
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.dynamics.terms import Terms
from motorlearn.agents.models.features import sample
from motorlearn.arrays import Array, Data, Indices, Mask

MOST_ROWS = 400  # that a function is fitted to
FEW_ROWS = 24  # below which terms cannot be chosen one at a time
_MOST_FORMULA, _MOST_SHAPES = 40, 16  # terms
_SHORT = 6  # terms
_FAR_BETTER = 30.0  # in squared error, for a formula that is not exact to be preferred
_DECADES = 3  # over which tiny rewards must range, for their logarithm to be tried


class Fit(NamedTuple):
    """A function of ``StateSpace.variables``.

    Attributes:
        reads_next: Whether those are of the state after the step.
        logarithmic: Whether it is the logarithm of the reward.
        exact: Whether it matched every sample.
        top, spread: The greatest of the values that it was fitted to, and their spread.
        ceiling: The most that it may promise.
        error: The root mean square of its residuals.
    """

    terms: Terms
    reads_next: bool = True
    logarithmic: bool = False
    exact: bool = False
    top: float = 0.0
    spread: float = 0.0
    ceiling: float = np.inf
    error: float = 0.0

    def capped(self, values: Array) -> tuple[Array, Array]:
        """The values, bent smoothly below the ceiling from halfway to it, and their slopes."""
        if self.ceiling == np.inf:
            return values, np.ones(len(values))
        room = max(self.ceiling - self.top, 1e-3 * self.spread) / 2 + 1e-300
        excess = np.maximum(values - (self.ceiling - room), 0)
        return values - excess + room * excess / (room + excess), (room / (room + excess)) ** 2

    def predict(self, both: tuple[Array, Array]) -> Array:
        """The reward, given the variables before and after each step."""
        values = self.capped(self.terms.values(both[self.reads_next]))[0]
        return np.exp(np.minimum(values, 700)) if self.logarithmic else values

    def misses(self, both: tuple[Array, Array], y: Array) -> Array:
        """The size of each residual, in the units of the fit."""
        y = np.log(np.maximum(y, 1e-300)) if self.logarithmic else y
        return np.abs(self.terms.values(both[self.reads_next]) - y)

    def to_data(self) -> Data:
        return self._asdict() | {"terms": self.terms.to_data()}

    @classmethod
    def from_data(cls, data: Data) -> Self:
        return cls(**data)._replace(terms=Terms(**data["terms"]))


class RewardModel(NamedTuple):
    """The three parts of a reward.

    Attributes:
        region: Below 1 where the reward is higher by ``jump``, and growing as the squared distance.
        final: What a step pays beyond the others if it terminates before any deadline.
        deadline: The same for the step that reaches the deadline.
        best: The highest reward of an ordinary step.
        fitted_rows: How many rows the smooth part was chosen on.
    """

    smooth: Fit
    region: Terms | None = None
    jump: float = 0.0
    final: Fit | None = None
    deadline: Fit | None = None
    best: float = 0.0
    fitted_rows: int = 0

    @property
    def exact(self) -> bool:
        """Whether more samples would change nothing that a plan depends on."""
        return self.smooth.exact and (self.deadline is None or self.deadline.exact)

    def ordinary(self, both: tuple[Array, Array]) -> Array:
        """The reward of each step, if it does not terminate."""
        inside = self.region.values(both[1]) <= 1 if self.region else 0.0
        return self.smooth.predict(both) + self.jump * inside

    def predict(self, both: tuple[Array, Array], early: Mask, last: Mask) -> Array:
        """The reward of each step, given which terminate early and which reach the deadline."""
        rewards = self.ordinary(both)
        for fit, which in ((self.final, early), (self.deadline, last)):
            rewards = rewards + (np.where(which, fit.predict(both), 0.0) if fit else 0.0)
        return rewards

    def to_data(self) -> Data:
        fields = self._asdict().items()
        return {name: x.to_data() if isinstance(x, Fit | Terms) else x for name, x in fields}

    @classmethod
    def from_data(cls, data: Data) -> Self:
        fits = {k: data[k] and Fit.from_data(data[k]) for k in ("smooth", "final", "deadline")}
        fields: Data = data | fits | {"region": data["region"] and Terms(**data["region"])}
        return cls(**fields)


def reward_variables(space: StateSpace, rows: Rows) -> tuple[Array, Array]:
    """The variables of the state before each step, and of the state after it."""
    states, controls, after = space.transitions(rows)
    context = space.context(rows.before)
    before, later = (
        space.variables(x, controls, states, context, rows.step) for x in (states, after)
    )
    return before, later


def endings(space: StateSpace, rows: Rows) -> tuple[Mask, Mask]:
    """Which steps terminated before any deadline, and which reached it."""
    last: Mask = rows.step + 1 == (space.deadline or -1)
    return rows.terminated & ~last & (not rows.terminated.all()), last


def fit_reward(
    space: StateSpace, rows: Rows, earlier: RewardModel | None, smooth: bool = True
) -> RewardModel:
    """Fit these rows' rewards. An ``earlier`` fit in the same space is kept while it holds.

    Without ``smooth`` that part is known, and is fitted only if there is a jump to set apart.
    """
    both, y, roles = reward_variables(space, rows), rows.rewards, space.roles
    early, last = endings(space, rows)
    plain = ~(early | last) if (~(early | last)).any() else np.ones(rows.size, dtype=bool)
    own, region, jump = (both[0][plain], both[1][plain]), None, 0.0
    if rows.terminated.all():  # What follows a task of one step is of no account.
        own = own[0], own[0]
    values = y[plain]
    # In a task of one step, whether an action is paid is mostly a matter of chance.
    levels = not rows.terminated.all() and split_levels(values, own[1][:, roles == role.CONTROL])
    if levels and not _is_narrow_peak(own, values, roles):
        unpaid, paid, jump = levels
        region = find_region(own[1], space, paid, unpaid)
        usual = unpaid if unpaid.sum() >= min(paid.sum(), FEW_ROWS) else paid
        own, values = (own[0][usual], own[1][usual]), (values - jump * paid)[usual]
    fitted_rows = earlier.fitted_rows if earlier else 0
    if not (smooth or region):
        fit = Fit(
            Terms.constant(len(roles), 0.0), top=float(values.max()), spread=float(values.std())
        )
    elif earlier and _holds(earlier.smooth, own, values, len(values) > 1.5 * fitted_rows):
        fit = _bounded(earlier.smooth, values, earlier.smooth.ceiling < np.inf)
    else:
        fit, fitted_rows = _fit(own, values, roles, earlier and earlier.smooth), len(values)
        fit = fit._replace(reads_next=fit.reads_next and not rows.terminated.all())
    model = RewardModel(fit, region, jump, best=float(y[plain].max()), fitted_rows=fitted_rows)
    extra = y - (model.ordinary(both) if smooth or region else np.minimum(y, model.best))
    if not (smooth or region):
        extra = y - y.clip(values.min(), values.max())
    extra[np.abs(extra) <= 4 * fit.error * (not fit.logarithmic) + 1e-6 * fit.spread] = 0
    final, deadline = (
        _fit((both[1][which],) * 2, extra[which], roles, None) if which.any() else None
        for which in (early & ~plain, last & ~plain)
    )
    return model._replace(final=final, deadline=deadline)


def misfit(model: RewardModel, space: StateSpace, rows: Rows) -> float:
    """The root mean square of its errors on these rows."""
    errors = model.predict(reward_variables(space, rows), *endings(space, rows)) - rows.rewards
    return float(np.sqrt(np.mean(errors**2)))


def _is_tiny(y: Array) -> bool:
    return bool(y.min() > 0 and np.log10(y.max()) - np.log10(y.min()) > _DECADES)


def _is_narrow_peak(both: tuple[Array, Array], y: Array, roles: Indices) -> bool:
    """Whether rewards that look sparse have a logarithm that is an exact formula."""
    if not _is_tiny(y):
        return False
    fit = _fit(both, y, roles, None)
    return fit.logarithmic and fit.exact


def _holds(fit: Fit, both: tuple[Array, Array], y: Array, grown: bool) -> bool:
    """Whether a fit is as good on these rows as it was on its own."""
    misses = fit.misses(both, y)
    if fit.exact:
        return bool(misses.max() <= 30 * fit.error + 1e-5 * fit.spread)
    return not grown and bool(np.sqrt(np.mean(misses**2)) < 1.3 * fit.error)


def _fit(both: tuple[Array, Array], y: Array, roles: Indices, earlier: Fit | None) -> Fit:
    """The best function of either state, for the rewards or for their logarithms."""
    rows = sample(len(y), MOST_ROWS)
    if len(y) > MOST_ROWS:  # The best paid and the worst predicted say most.
        keys = (y, earlier.misses(both, y)) if earlier else (y,)
        telling = [np.argsort(key)[-MOST_ROWS // 2 :: 3] for key in keys]
        rows = np.unique(np.concatenate([sample(len(y), 3 * MOST_ROWS // 4), *telling]))
    sides = (True,) if np.array_equal(*both) else (True, False)
    trials = {}
    for logarithmic in (False, True)[: 1 + _is_tiny(y)]:
        for reads_next in sides:
            Z, target = both[reads_next][rows], np.log(y[rows]) if logarithmic else y[rows]
            trial = Pursuit(make_dictionary(Z, roles), Z, target, _roots(target))
            whole = trial.error + 1e-300
            trial.underdetermined() if len(rows) < FEW_ROWS else trial.formula(6)
            score = max(trial.error, trial.floor) / whole * (3 if logarithmic else 1)
            # Any few peaks match rewards that are nearly all 0, but not their logarithms.
            if logarithmic and trial.exact and 2 * len(trial.weights) <= len(rows):
                score = 0.0
            trials[reads_next, logarithmic] = score, trial
    reads_next, logarithmic = min(trials, key=lambda key: trials[key][0])
    fit, Z = trials[reads_next, logarithmic][1], both[reads_next][rows]
    y = np.log(y) if logarithmic else y
    if not fit.exact:
        fit = _best(fit, partial(Pursuit, fit.dictionary, Z, y[rows], _roots(y[rows])))
    result = Fit(fit.result(), reads_next, logarithmic, fit.exact)
    error = float(np.sqrt(np.mean((result.terms.values(both[reads_next]) - y) ** 2)))
    # It must also match the rows that counted for little, and those that it was not fitted to.
    exact = fit.exact and error <= 10 * EXACT * y.std() + EXACT / 10 * np.abs(y).max()
    # Enough terms match anything smooth over a small range, though not to the last digit.
    exact = exact and (len(fit.chosen) <= _SHORT or error <= 1e-9 * y.std())
    result = result._replace(error=error, exact=bool(exact))
    for side in () if exact or logarithmic or not fit.dictionary.distance else sides:
        controls = np.flatnonzero(roles == role.CONTROL)
        dictionary = make_dictionary(both[side][rows], roles)
        if terms := fit_distance(
            dictionary, dictionary.distance, both[side][rows], y[rows], controls
        ):
            rival = float(np.sqrt(np.mean((terms.values(both[side]) - y) ** 2)))
            if rival < 0.3 * error:
                return _bounded(
                    Fit(terms, side, exact=bool(rival < 1e-6 * y.std()), error=rival), y, False
                )
    return _bounded(result, np.exp(y) if logarithmic else y, fit.unbounded or not exact)


def _best(first: Pursuit, fresh: Callable[[], Pursuit]) -> Pursuit:
    """An exact formula if there is one; or else shapes, unless a formula predicts far better."""
    rows, formulas = len(first.y), [fresh()]
    formulas[0].formula(min(rows // 2, _MOST_FORMULA))
    for basis in first.dictionary.bases:
        if not formulas[-1].exact and rows >= 1.1 * len(basis) + 2.1:
            formulas.append(fresh())
            formulas[-1].span(basis)
    if formulas[-1].exact or rows < FEW_ROWS:
        return formulas[-1] if formulas[-1].exact else first
    # Neighbouring steps repeat much of what each says, unless they are paid by chance.
    shapes, chance = fresh(), bool((first.root == 1).all())
    shapes.approximate(min(rows // 4, _MOST_SHAPES), rows if chance else min(rows, 10 + rows / 3))
    if shapes.exact or chance:
        return shapes
    return min(
        [shapes, *formulas],
        key=lambda fit: fit.held_out_error() * (1 if fit is shapes else _FAR_BETTER),
    )


def _roots(y: Array) -> Array:
    """How much each error counts. Plans end up among the best rewards, so those count most."""
    gaps = y.max() - y
    if len(np.unique(y)) <= 3:  # Hits and misses count alike, so that their mean is fitted.
        return np.ones(len(y))
    roots: Array = (gaps.mean() + 1e-300) / (gaps + np.median(gaps) + 0.1 * gaps.mean() + 1e-300)
    return roots


def _bounded(fit: Fit, y: Array, capped: bool) -> Fit:
    """The fit with the range of the rewards ``y``, and a ceiling if it needs one.

    It may promise more than has been seen, but less so once the best has become usual. Rewards that
    have all been negative are likely to be costs, which stop at 0.
    """
    y = np.log(np.maximum(y, 1e-300)) if fit.logarithmic else y
    top, span = float(y.max()), float(np.ptp(y))
    ceiling = 2 * top - float(np.median(y)) + 0.05 * span
    if -30 * span < top < 0:
        ceiling = 0.0
    return fit._replace(
        top=top, spread=float(y.std()), ceiling=ceiling if capped and span else np.inf
    )
