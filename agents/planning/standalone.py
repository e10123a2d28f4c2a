"""Planners on their own, for a user's NumPy dynamics and objective."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from motorlearn.agents.planning.catalogue import make_planner
from motorlearn.agents.planning.cost import LeastSquares
from motorlearn.agents.planning.dynamics import Dynamics
from motorlearn.agents.planning.numpy_dynamics import NumpyDynamics
from motorlearn.agents.planning.problem import Guess, Plan, Planner, Problem
from motorlearn.arrays import Array
from motorlearn.kernel import one_thread
from motorlearn.objective import Objective, Steps

StepFunction: TypeAlias = Callable[[Array, Array], ArrayLike]

# The cost's Hessians take steps × (2·states + controls)² numbers, and planners hold a few copies.
MOST_NUMBERS = 10**8


def plan(
    dynamics: StepFunction | Dynamics,
    objective: Objective,
    start: ArrayLike,
    guess: ArrayLike | Plan,
    *,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    planner: str | Planner = "ilqr",
    vectorized: bool = False,
    **options: Any,
) -> Plan:
    """Find the controls that minimise a sum of squares along a trajectory.

    Args:
        dynamics: ``dynamics(state, control) -> next_state``, or a ``Dynamics``.
        objective: ``objective(steps) -> residuals``, (rows, terms), whose squares are the cost.
            ``steps`` has a row of ``state``, ``control``, ``next_state`` and ``step`` (counted
            from 0) for each transition. Treat each row on its own: they are not one trajectory.
        start: The first state.
        guess: Controls (steps, controls), which set the horizon, or an earlier plan.
        lower, upper: The limits, for each control or for all. By default there are none.
        planner: A planner, or its name.
        vectorized: Whether ``dynamics`` takes batches of states and controls, one row each.
        options: The named planner's ``max_iterations``, ``tolerance`` or ``penalty``.

    Returns:
        The best plan found, with LQR gains. A planner that fails sets ``converged`` to False.
    """
    if isinstance(planner, str) or not hasattr(planner, "solve"):
        planner = make_planner(planner, **options)  # type: ignore[arg-type]
    elif options:
        raise ValueError(f"{', '.join(options)} can be set only for a planner given by its name.")
    posed = pose(dynamics, objective, start, guess, lower, upper, vectorized)
    with one_thread(), np.errstate(all="ignore"):
        return planner.solve(*posed)


def pose(
    dynamics: StepFunction | Dynamics,
    objective: Objective,
    start: ArrayLike,
    guess: ArrayLike | Plan,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    vectorized: bool = False,
) -> tuple[Problem, Guess]:
    """The problem and the guess that planners take, from the arguments of :func:`plan`."""
    if not callable(objective):
        raise ValueError(f"objective must be a function of steps, not {_kind(objective)}.")
    if not (callable(dynamics) or hasattr(dynamics, "linearise")):
        raise ValueError(f"dynamics must be a function of (state, control), not {_kind(dynamics)}.")
    state = np.atleast_1d(_numbers("start", start))
    if state.ndim != 1 or not state.size:
        raise ValueError(f"start must be one state, not an array of shape {state.shape}.")
    controls = _numbers("guess", guess.controls if isinstance(guess, Plan) else guess)
    controls = controls[:, None] if controls.ndim == 1 else controls
    if controls.ndim != 2 or not controls.size:
        raise ValueError(f"guess must have the shape (steps, controls), not {controls.shape}.")
    (steps, m), n = controls.shape, len(state)
    if steps * (2 * n + m) ** 2 > MOST_NUMBERS:
        raise ValueError(
            f"{steps:,} steps of {n:,} states and {m:,} controls are too many: "
            f"steps × (2·states + controls)² must be at most {MOST_NUMBERS:,}."
        )
    low, high = _limit("lower", lower, -np.inf, m), _limit("upper", upper, np.inf, m)
    if (low > high).any():
        raise ValueError(f"lower must not be above upper, but they are {low} and {high}.")
    if callable(dynamics):
        dynamics = NumpyDynamics(dynamics, bool(vectorized), high)
    problem = Problem(dynamics, LeastSquares(_Checked(objective)), state, low, high)
    if not isinstance(guess, Plan):
        return problem, controls
    states, gains = _numbers("guess.states", guess.states), _numbers("guess.gains", guess.gains)
    if (states.shape, gains.shape) != ((steps + 1, n), (steps, m, n)):
        raise ValueError(
            f"A plan for {steps} steps of {n} states needs states {(steps + 1, n)} and gains "
            f"{(steps, m, n)}, but guess has {states.shape} and {gains.shape}."
        )
    return problem, replace(guess, states=states, controls=controls, gains=gains)


@dataclass(frozen=True)
class _Checked:
    """An objective that works on copies, and whose result has its shape checked."""

    objective: Objective

    def __call__(self, steps: Steps, /) -> Array:
        rows = len(steps.step)
        residuals = np.asarray(self.objective(deepcopy(steps)), dtype=np.float64)
        if residuals.ndim != 2 or len(residuals) != rows or not residuals.size:
            raise ValueError(
                f"objective must return residuals of shape (rows, terms), one row for each of its "
                f"{rows} steps, not {residuals.shape}."
            )
        return residuals


def _kind(value: object) -> str:
    return f"a {type(value).__name__}"


def _numbers(name: str, value: ArrayLike, allowed: float = 0.0) -> Array:
    """A copy of an array of numbers, which are finite unless they are the ``allowed`` infinity."""
    try:
        array = np.array(value).astype(float, order="C", casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be an array of real numbers.") from None
    if (bad := ~np.isfinite(array) & (array != allowed)).any():
        raise ValueError(f"{name} must not hold {array[bad][0]}.")
    return array


def _limit(name: str, value: ArrayLike | None, default: float, controls: int) -> Array:
    limit = _numbers(name, default if value is None else value, default)
    if limit.shape not in ((), (controls,)):
        raise ValueError(
            f"{name} must be a number or have the shape ({controls},), not {limit.shape}."
        )
    return np.full(controls, limit)
