"""What every planner takes, and what it gives back."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from motorlearn.agents.planning.cost import Cost, whole_turns
from motorlearn.agents.planning.dynamics import Dynamics, Feedback
from motorlearn.arrays import Array, Data, Mask
from motorlearn.objective import Steps
from motorlearn.options import check_count, check_number

MOST_ITERATIONS = 10**7


@dataclass(frozen=True)
class Problem:
    """Minimise the cost of the steps from ``start``, with controls from ``lower`` to ``upper``.

    The horizon is the length of the guess. ``first_step`` and ``context`` go to the objective.
    ``scale`` is the usual spread of each entry of the state, and ``wraps`` says which of its first
    entries are angles whose whole turns don't matter.
    """

    dynamics: Dynamics
    cost: Cost
    start: Array
    lower: Array
    upper: Array
    first_step: int = 0
    context: Array = field(default_factory=lambda: np.empty(0))
    scale: Array | float = 1.0
    wraps: Mask = field(default_factory=lambda: np.empty(0, dtype=bool))

    def difference(self, states: Array, reference: Array) -> Array:
        """``states`` − ``reference``, the short way round."""
        differences = states - reference
        return differences - whole_turns(differences, self.wraps)

    def steps(self, states: Array, controls: Array) -> Steps:
        """The transitions of a trajectory."""
        indices = np.arange(self.first_step, self.first_step + len(controls))
        return Steps(states[:-1], controls, states[1:], indices, self.context)

    def total(self, states: Array, controls: Array) -> float:
        """A trajectory's cost, which is infinite if it diverged."""
        with np.errstate(all="ignore"):
            total = float(self.cost.values(self.steps(states, controls)).sum())
            return total if math.isfinite(total + states[-1].sum()) else math.inf

    def follow(self, controls: Array, reference: Array, gains: Array) -> tuple[Array, Array]:
        """Roll out from the start, with linear feedback about the ``reference`` states."""
        feedback = Feedback(reference, gains, self.lower, self.upper)
        return self.dynamics.rollout(self.start, controls, feedback)

    def run(self, guess: "Guess") -> tuple[Array, Array]:
        """The states and clipped controls from the start, under controls or a plan's policy."""
        if isinstance(guess, Plan):
            return self.follow(guess.controls, guess.states, guess.gains)
        return self.follow(guess, np.empty((0, 0)), np.empty((0, 0, 0)))

    def many_steps(self, controls: Array) -> Steps:
        """The transitions of many open-loop plans, (plans, steps, m), one plan after another."""
        plans, horizon, m = controls.shape
        states, n = self.dynamics.simulate(self.start, controls), len(self.start)
        return Steps(
            states[:, :-1].reshape(-1, n),
            controls.reshape(-1, m),
            states[:, 1:].reshape(-1, n),
            np.tile(np.arange(self.first_step, self.first_step + horizon), plans),
            self.context,
        )

    def totals(self, controls: Array) -> Array:
        """The cost of each of many open-loop plans that are within bounds."""
        with np.errstate(all="ignore"):
            totals = (
                self.cost.values(self.many_steps(controls)).reshape(len(controls), -1).sum(axis=1)
            )
        return np.where(np.isfinite(totals), totals, np.inf)


@dataclass(frozen=True)
class Plan:
    """A trajectory, and the linear feedback policy about it.

    Attributes:
        states: (steps + 1, states), as the dynamics predict them.
        controls: (steps, m), always finite and within bounds.
        gains: (steps, m, states).
        cost: The predicted cost, which is infinite if the dynamics diverged.
        converged: Whether the planner met its tolerance. ``message`` says why it stopped.
    """

    states: Array
    controls: Array
    gains: Array
    cost: float
    converged: bool = False
    message: str = ""
    iterations: int = 0

    def control(self, state: Array, step: int) -> Array:
        """The policy's control at this step of the plan, before clipping."""
        control: Array = self.controls[step] + self.gains[step] @ (state - self.states[step])
        return control

    def after(self, steps: int) -> Self:
        """The rest of the plan once ``steps`` are taken. Its cost stays that of the whole."""
        states, controls, gains = self.states[steps:], self.controls[steps:], self.gains[steps:]
        return replace(self, states=states, controls=controls, gains=gains)

    def resized(self, steps: int) -> "Plan":
        """A guess of this many steps: the plan cut short, or drawn out by repeating a late step.

        The very last steps will not do, as their gains look too short a way ahead to stabilise.
        """
        count = len(self.controls)
        last = count - 1 - count // 6 * bool(self.gains.any()) if steps > count else count
        rows = np.minimum(np.arange(steps + 1), last)
        return Plan(self.states[rows], self.controls[rows[:-1]], self.gains[rows[:-1]], self.cost)

    def to_data(self) -> Data:
        """What files hold, which are also the arguments of a copy."""
        names = ("states", "controls", "gains", "cost", "converged", "message", "iterations")
        return {name: getattr(self, name) for name in names}


# Controls (steps, m), or an earlier plan, whose feedback keeps an unstable system on course.
Guess: TypeAlias = Array | Plan


class Planner(Protocol):
    """A trajectory optimiser. It never raises because it fails: its result says so."""

    def solve(self, problem: Problem, guess: Guess, iterations: int | None = None) -> Plan:
        """Improve on ``guess``.

        ``iterations`` bounds the work, in units of about one iLQR iteration. By default the
        planner runs to its own tolerance or limit.
        """


def check_stopping(planner: Any) -> None:
    """Check the ``max_iterations`` and ``tolerance`` of a frozen planner."""
    limit = check_count("max_iterations", planner.max_iterations, 1, MOST_ITERATIONS)
    object.__setattr__(planner, "max_iterations", limit)
    check_number("tolerance", planner.tolerance, 0, 1)


def diverged(problem: Problem, guess: Guess) -> Plan:
    """The result when not even the guess has a finite cost."""
    controls = guess.controls if isinstance(guess, Plan) else guess
    controls = np.clip(np.nan_to_num(controls), problem.lower, problem.upper)
    states = np.tile(problem.start, (len(controls) + 1, 1))
    gains = np.zeros((*controls.shape, len(problem.start)))
    return Plan(states, controls, gains, math.inf, False, "The guess has no finite cost.")
