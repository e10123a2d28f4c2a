"""The optimal-control networks of thesis 4.6.4, in which a whole trajectory relaxes at once.

The units v are every state and control, and in two of the forms the costates λ too. With the
defects h = x' − f(x, u), all four forms follow

    dv/dt = −∇(J + λᵀh + κ‖h‖²)        dλ/dt = h

The penalty form has no λ, the Lagrange form no κ, and the projection form keeps h at zero.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np

from motorlearn.agents.planning.lqr import expand, lqr_gains, sweep
from motorlearn.agents.planning.problem import Guess, Plan, Problem, check_stopping, diverged
from motorlearn.agents.thesis.network_step import Step, Units, Weights, implicit_step
from motorlearn.arrays import Array
from motorlearn.options import check_number

# In time constants. A network that stays still for the longest step has settled.
_SHORTEST_STEP, _LONGEST_STEP = 1e-20, 1e8
_FIRST_STEP, _STEP_FACTOR = 30.0, 5.0  # when only the equilibrium matters
_PENALTIES = (1e3, 1e5, 1e7, 1e9)  # in units of the cost's curvature
_PATIENCE = 100  # steps, before the next of them is tried


@dataclass(frozen=True)
class Relaxation:
    """A network's course in time, and where it ended.

    Attributes:
        times: In time constants, 1/ε.
        energies: J + λᵀh + κ‖h‖² at each time. It only falls in the forms without costates.
        speeds: The norm of all the units' rates of change, over the step to each later time.
        states, controls, costates: The units at the end. Costates are the λ of eq. 4.3.
        defects: How far each next state then is from what the dynamics give.
        settled: Whether the units came to rest.
    """

    times: Array
    energies: Array
    speeds: Array
    states: Array
    controls: Array
    costates: Array
    defects: Array
    settled: bool


class _Clock(NamedTuple):
    step: float  # the first
    growth: float  # of the step, each time that it can be trusted
    duration: float = math.inf
    leaps: bool = False  # whether to try for the equilibrium as soon as the units are still


class _Moment(NamedTuple):
    units: Units
    step: float  # the time since the last moment, which is 0 if the step was too long to trust
    settled: bool


@dataclass(frozen=True)
class Network:
    """What the four forms share. Nonlinear dynamics are linearised again after every step.

    Attributes:
        max_iterations: The limit on steps in time, when ``solve`` is given none.
        tolerance: The units are still when a step gains less than this fraction of the cost.
    """

    _loose: ClassVar[bool] = True  # whether the states can leave the dynamics
    _has_costates: ClassVar[bool] = False

    max_iterations: int = 500
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        check_stopping(self)

    @np.errstate(all="ignore")
    def solve(self, problem: Problem, guess: Guess, iterations: int | None = None) -> Plan:
        """Go to the equilibrium in long steps, then run its trajectory under LQR feedback."""
        best = units = self._start(problem, guess)
        if not math.isfinite(best.cost):
            return diverged(problem, guess)
        scale, limit, done = _scale(problem, best), iterations or self.max_iterations, 0
        penalties, clock = self._penalties(scale), _Clock(_FIRST_STEP, _STEP_FACTOR, leaps=True)
        for penalty in penalties:
            steps = limit - done if penalty == penalties[-1] else min(limit - done, _PATIENCE)
            settled = False
            for moment in islice(self._flow(problem, units, penalty, scale, clock), steps):
                units, settled, done = moment.units, moment.settled, done + 1
            best = min(best, self._realise(problem, units), key=lambda each: each.cost)
            last = sweep(expand(problem, best.states, best.controls))
            # A network measures its stillness in its own way, so allow it some slack.
            converged = last.gains_little(best.cost, self.tolerance * (10 if settled else 1))
            if converged or done == limit:
                break
            units = units if settled else best
        message = "Reached the iteration limit." if done == limit else "No step lowers the energy."
        message = "The network settled short of the optimum." if settled else message
        message = "Converged." if converged else message
        return Plan(best.states, best.controls, last.gains, best.cost, converged, message, done)

    @np.errstate(all="ignore")
    def relax(
        self, problem: Problem, guess: Guess, duration: float = math.inf, resolution: float = 0.1
    ) -> Relaxation:
        """Follow the network's own equations from the guess's trajectory and zero costates.

        Args:
            duration: The most time constants to run for.
            resolution: Each step in time is about this fraction of the time so far.
        """
        if duration != math.inf:
            check_number("duration", duration, 0, above=True)
        check_number("resolution", resolution, 1e-3, 10)
        units, settled = self._start(problem, guess), False
        if not math.isfinite(units.cost):
            raise ValueError("The guess has no finite cost, so the network cannot start from it.")
        scale = _scale(problem, units)
        penalty = self._penalties(scale)[0]
        times, energies, speeds = [0.0], [units.energy(penalty)], []
        first = min(duration, 1 / (scale + penalty + 1)) * resolution / 100
        flow = self._flow(problem, units, penalty, 1.0, _Clock(first, 1 + resolution, duration))
        for moment in islice(flow, math.ceil(self.max_iterations * (1 + 0.1 / resolution))):
            settled = moment.settled
            if moment.step:
                times.append(times[-1] + moment.step)
                energies.append(moment.units.energy(penalty))
                speeds.append(moment.units.distance(units) / moment.step)
                units = moment.units
        # Eq. 4.3 adjoins f − ẋ, which is −h.
        ended = (units.states, units.controls, -units.costates, units.defects)
        return Relaxation(np.array(times), np.array(energies), np.array(speeds), *ended, settled)

    def _penalties(self, scale: float) -> list[float]:
        """Each κ to try in turn, for a cost whose curvature is about ``scale``."""
        return [0.0]

    def _start(self, problem: Problem, guess: Guess) -> Units:
        states, controls = problem.run(guess)
        nothing = np.zeros_like(states[1:])
        return Units(states, controls, nothing, nothing, problem.total(states, controls))

    def _realise(self, problem: Problem, units: Units) -> Units:
        """What the dynamics make of the units' trajectory, when LQR holds them to it."""
        if not self._loose:
            return units
        gains = lqr_gains(problem, units.states, units.controls)
        return self._start(problem, Plan(units.states, units.controls, gains, units.cost))

    def _flow(
        self, problem: Problem, units: Units, penalty: float, scale: float, clock: _Clock
    ) -> Iterator[_Moment]:
        """Steps in time that grow while they can be trusted, for the cost divided by ``scale``."""
        step, growth, duration, leaps = clock
        expansion = None

        def advance(step: float) -> Step:
            assert expansion is not None
            charge = scale * step if self._has_costates else 0.0
            weights = Weights(scale / step, penalty + charge / 2 if self._loose else None, charge)
            return implicit_step(problem, units, expansion, weights, self.tolerance)

        while step > _SHORTEST_STEP and duration > 0:
            step = min(step, duration, _LONGEST_STEP)
            expansion = expansion or expand(problem, units.states, units.controls)
            moved, still, whole = advance(step)
            settled = still and step == _LONGEST_STEP
            if still and leaps and not settled:
                leapt, settled, _ = advance(_LONGEST_STEP)
                moved = leapt or moved
            if moved is not None:
                units, expansion, duration = moved, None, duration - step
            yield _Moment(units, step if moved else 0.0, settled)
            if settled:
                return
            step *= growth if whole else 1 / (2 if moved else _STEP_FACTOR)


@dataclass(frozen=True)
class PenaltyNetwork(Network):
    """Eq. 4.20 to 4.22. It breaks the dynamics by λ/2κ wherever that pays, which biases it.

    Attributes:
        penalty: κ. By default it starts in proportion to the cost's curvature, and ``solve``
            raises it each time the network falls short of the optimum.
    """

    penalty: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.penalty is not None:
            check_number("penalty", self.penalty, 0, 1e12, above=True)

    def _penalties(self, scale: float) -> list[float]:
        return [self.penalty] if self.penalty else [scale * each for each in _PENALTIES]


@dataclass(frozen=True)
class ProjectionNetwork(Network):
    """Eq. 4.32: the gradient of the cost, projected onto the dynamics."""

    _loose = False


@dataclass(frozen=True)
class LagrangeNetwork(Network):
    """Eq. 4.50: states and controls descend the Lagrangian, and the costates climb it."""

    _has_costates = True


@dataclass(frozen=True)
class AugmentedLagrangeNetwork(PenaltyNetwork):
    """Eq. 4.55: costates remove the penalty's bias, and the penalty makes the problem convex."""

    _has_costates = True


def _scale(problem: Problem, units: Units) -> float:
    """The cost's mean curvature in a unit."""
    hessians = problem.cost.expand(problem.steps(units.states, units.controls))[1]
    scale = float(np.einsum("kii->ki", hessians).mean())
    return scale if 0 < scale < math.inf else 1.0
