"""One step in time of an optimal-control network.

The networks' equations are stiff, so they are integrated by the linearly implicit Euler method.
A step of length Δ minimises J + λᵀh + (κ + Δ/2)‖h‖² + ‖δv‖²/2Δ, where only costates bring the Δ/2.
With the defects h taken as further controls, that is a Riccati sweep, and linear in the horizon.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from motorlearn.agents.planning.lqr import Expansion, Sweep, sweep
from motorlearn.agents.planning.perturbation import respond
from motorlearn.agents.planning.problem import Problem
from motorlearn.arrays import Array

_CORRECTIONS = 4
_ROUNDING = 1e-10  # of the energy


class Units(NamedTuple):
    """A network's activity, with the cost J and the defects h that go with it."""

    states: Array
    controls: Array
    costates: Array
    defects: Array
    cost: float

    def energy(self, penalty: float) -> float:
        """J + λᵀh + κ‖h‖²."""
        return self.cost + float(np.vdot(self.costates + penalty * self.defects, self.defects))

    def distance(self, other: "Units", costates: bool = True) -> float:
        gaps = [self.states - other.states, self.controls - other.controls]
        gaps += [self.costates - other.costates] if costates else []
        return math.hypot(*map(np.linalg.norm, gaps))


class Weights(NamedTuple):
    """What a step's length and a network's form come to."""

    drag: float  # 1/Δ, on the units' squared moves
    stiffness: float | None  # κ + Δ/2, on the squared defects, or None if there can be none
    charge: float  # Δ, by which the defects add to the costates, or 0 if there are none


class Step(NamedTuple):
    units: Units | None  # None if the step is too long to trust
    still: bool  # whether it promised to gain little
    whole: bool = False  # whether it was taken as first planned


def implicit_step(
    problem: Problem, units: Units, expansion: Expansion, weights: Weights, tolerance: float
) -> Step:
    """The step from ``units``, about which ``expansion`` was taken."""
    n, m = units.states.shape[1], units.controls.shape[1]
    hessians = expansion.hessians.copy()
    own = np.arange(n, 2 * n + m)  # A step's first state is the last step's unit.
    hessians[:, own, own] += weights.drag
    local, stiffness = expansion._replace(hessians=hessians), weights.stiffness or 0.0
    if weights.stiffness is not None:
        local = _with_defects(local, units, stiffness)
    solution = sweep(local)
    still = solution.gains_little(units.cost, tolerance)
    most = units.energy(stiffness) + (_ROUNDING * abs(units.cost) + 1e-14 if still else 0.0)
    for attempt in range(3):
        if not math.isfinite(solution.slope):
            break
        for moved in _candidates(problem, units, local, solution, weights):
            energy = moved._replace(costates=units.costates).energy(stiffness)
            if energy + weights.drag / 2 * moved.distance(units, costates=False) ** 2 <= most:
                return Step(moved, still, attempt == 0)
        # The sweep cannot foresee that feedback runs a control into its limit: hold those still.
        changes = respond(local, solution.changes, solution.gains)[:, n:-n]
        stuck = ((changes == local.below) | (changes == local.above)) & solution.gains.any(axis=2)
        if not stuck.any():
            break
        local = local._replace(
            below=np.where(stuck, 0.0, local.below), above=np.where(stuck, 0.0, local.above)
        )
        solution = sweep(local)
    return Step(None, still)


def _candidates(
    problem: Problem, units: Units, local: Expansion, solution: Sweep, weights: Weights
) -> Iterator[Units]:
    """The step, then the step corrected for the curvature of the dynamics, again and again."""
    if weights.stiffness is None:  # Running the dynamics keeps the units on their surface.
        changed = units.controls + solution.changes
        states, controls = problem.follow(changed, units.states, solution.gains)
        yield units._replace(states=states, controls=controls, cost=problem.total(states, controls))
        return
    n, m = units.states.shape[1], units.controls.shape[1]
    changes, bends = solution.changes.copy(), np.zeros_like(units.defects)
    for _ in range(_CORRECTIONS):
        changes[:, m:] = solution.changes[:, m:] - bends
        moves = respond(local, changes, solution.gains)
        states = np.vstack([problem.start, units.states[1:] + moves[:, -n:]])
        controls = np.clip(units.controls + moves[:, n : n + m], problem.lower, problem.upper)
        linear = units.defects + moves[:, n + m : -n]
        defects = states[1:] - problem.dynamics.simulate(states[:-1], controls[:, None])[:, 1]
        costates = units.costates + weights.charge * (linear + bends)
        yield Units(states, controls, costates, defects, problem.total(states, controls))
        bends = defects - linear


def _with_defects(expansion: Expansion, units: Units, stiffness: float) -> Expansion:
    """The expansion with the defects as further controls, which cost λᵀh + stiffness·‖h‖²."""
    steps, n, width = expansion.jacobians.shape
    size, defects = width + 2 * n, np.arange(width, width + n)
    kept = np.delete(np.arange(size), defects)
    gradients, hessians = np.empty((steps, size)), np.zeros((steps, size, size))
    gradients[:, kept] = expansion.gradients
    gradients[:, defects] = units.costates + 2 * stiffness * units.defects
    hessians[:, kept[:, None], kept] = expansion.hessians
    hessians[:, defects, defects] = 2 * stiffness
    unlimited = np.full((steps, n), np.inf)
    return Expansion(
        np.concatenate([expansion.jacobians, np.broadcast_to(np.eye(n), (steps, n, n))], axis=2),
        gradients,
        hessians,
        np.hstack([expansion.below, -unlimited]),
        np.hstack([expansion.above, unlimited]),
    )
