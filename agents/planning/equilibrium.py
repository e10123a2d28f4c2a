"""The best state to stay in, and the regulator that keeps a system there."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from motorlearn.agents.planning.cost import Cost, LeastSquares, whole_turns
from motorlearn.agents.planning.lqr import Expansion, lqr_gains, sweep
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.arrays import Array
from motorlearn.objective import Steps

_STIFFNESSES = np.geomspace(1e2, 1e9, 22)  # of the penalty on drift, in turn
_STILL = 2e-4  # of an entry's spread, a step
_REGULATED = 150  # steps over which a regulator's gains settle


class Equilibrium(NamedTuple):
    """A state that ``control`` holds, its cost a step, and LQR's gains and cost-to-go about it.

    The ``gentle`` gains spare the control, and so saturate later and catch from further off.
    """

    state: Array
    control: Array
    cost: float
    gains: Array
    hessian: Array
    gentle: Array

    def nearest(self, problem: Problem, cost: Cost, angles: int, stake: float) -> "Equilibrium":
        """The same posture in the turn nearest to the start, if the cost is the same there."""
        state = self.state + whole_turns(problem.start - self.state, np.ones(angles, dtype=bool))
        step = Steps(
            state[None],
            self.control[None],
            state[None],
            np.array([problem.first_step]),
            problem.context,
        )
        return (
            self._replace(state=state) if cost.values(step)[0] <= self.cost + 1e-3 * stake else self
        )

    def holding(self, problem: Problem, plan: Plan | None, steps: int) -> Plan:
        """A guess of this many steps that follows ``plan``, if any, and then stays here."""
        end = problem.start if plan is None else plan.states[-1]
        extra = steps - (0 if plan is None else len(plan.controls))
        states = np.tile(end - problem.difference(end, self.state), (extra + 1, 1))
        parts = [states, np.tile(self.control, (extra, 1)), np.tile(self.gains, (extra, 1, 1))]
        if plan is not None:
            earlier = plan.states[:-1], plan.controls, plan.gains
            parts = [np.concatenate(pair) for pair in zip(earlier, parts, strict=True)]
        return Plan(parts[0], parts[1], parts[2], np.nan if plan is None else plan.cost)


def best_equilibrium(problem: Problem, cost: Cost, guesses: Array) -> Equilibrium | None:
    """The cheapest steady state that Newton's method finds from these states, if there is one.

    It minimises c(x, u, x) + κ·|f(x, u) − x|² as κ grows.
    """
    n, m = len(problem.start), len(problem.lower)
    scale, reach = problem.scale * np.ones(n), (problem.upper - problem.lower) / 2
    units = np.append(scale, np.where(reach > 0, reach, 1.0))
    fold = np.vstack([np.eye(n + m), np.eye(n, n + m)]) * units  # from (x, u) to (x, u, x)
    points = np.hstack([guesses, np.tile(problem.lower + reach, (len(guesses), 1))])

    def look() -> tuple[Steps, Array]:
        states, controls = points[:, :n].copy(), points[:, n:].copy()
        drifts = problem.dynamics.simulate(states, controls[:, None])[:, 1] - states
        steps = np.full(len(points), problem.first_step)
        return Steps(states, controls, states, steps, problem.context), drifts / scale

    size = np.ptp(np.nan_to_num(cost.values(look()[0]), posinf=0, neginf=0)) + 1e-12
    for stiffness in size * _STIFFNESSES:
        steps, drifts = look()
        gradients, hessians = cost.expand(steps)
        slopes = problem.dynamics.linearise(steps.state, steps.control) - np.eye(n, n + m)
        slopes = np.nan_to_num(slopes * units / scale[:, None], posinf=0, neginf=0)
        pulls = gradients @ fold + 2 * stiffness * (drifts[:, None] @ slopes)[:, 0]
        # A control on its limit stays there, if it is pulled outwards.
        stuck = np.where(
            pulls[:, n:] > 0, steps.control <= problem.lower, steps.control >= problem.upper
        )
        damping = 1e-3 * size + np.pad(stuck * 1e3 * stiffness, ((0, 0), (n, 0)))
        curvatures = fold.T @ hessians @ fold + 2 * stiffness * slopes.mT @ slopes
        curvatures += (damping + 1e-12 * curvatures.max(axis=(1, 2))[:, None])[..., None] * np.eye(
            n + m
        )
        sound = np.isfinite(curvatures.sum(axis=(1, 2)) + pulls.sum(axis=1))
        moves = np.linalg.solve(curvatures[sound], -pulls[sound, :, None])[..., 0]
        points = points[sound] + units * moves / np.maximum(np.abs(moves).max(1, keepdims=True), 1)
        points[:, n:] = points[:, n:].clip(problem.lower, problem.upper)
        if not len(points):
            return None
    steps, drifts = look()
    costs = np.where(np.abs(drifts).max(axis=1) < _STILL, cost.values(steps), np.inf)
    if not np.isfinite(costs).any():
        return None
    # Of those that are as good, the nearest is taken.
    distances = np.linalg.norm(problem.difference(steps.state, problem.start) / scale, axis=1)
    best = int(np.nanargmin(costs + 1e-4 * size * distances))
    one = steps.take(np.array([best]))
    jacobian, hessian = (
        problem.dynamics.linearise(one.state, one.control)[0],
        cost.expand(one)[1][0],
    )
    # A little of every entry, so that the regulator stabilises those that the cost ignores.
    hessian[n:, n:] += np.diag(1e-3 * size / np.append(units[n:], scale) ** 2)
    gains, to_go = _regulator(jacobian, hessian)
    hessian[n : n + m, n : n + m] += np.diag(100 * size / units[n:] ** 2)
    gentle = _regulator(jacobian, hessian)[0]
    return Equilibrium(one.state[0], one.control[0], float(costs[best]), gains, to_go, gentle)


def mixture_cost_to_go(problem: Problem, state: Array, choices: Array) -> Array:
    """The Hessian of a regulator's cost-to-go about ``state``, if it could mix discrete controls.

    A step costs the mean square of the entries' strays, each as a share of the problem's scale.
    """
    m, n, dynamics = len(choices), len(state), problem.dynamics
    # A model has seen only the choices themselves, so a mixture is their weighted mean.
    by_state = dynamics.linearise(np.tile(state, (m, 1)), choices)[:, :, :n].mean(axis=0)
    reached = dynamics.simulate(state, choices[:, None])[:, 1]
    weights = np.concatenate([np.zeros(n), np.ones(m), np.ones(n) / problem.scale**2 / n])
    return _regulator(np.hstack([by_state, (reached - reached.mean(0)).T]), np.diag(weights))[1]


def hold_position(problem: Problem, still: Array, idle: Array) -> Plan:
    """A guess that applies the controls ``idle``, under feedback that holds the state ``still``.

    Left to itself for more than a second or two, an arm tumbles, and no optimiser finds its way
    back from such a trajectory.
    """

    def regulator(steps: Steps) -> Array:
        return np.hstack([(steps.next_state - still) * gains, steps.control / problem.upper])

    joints, gains = idle.shape[1], np.zeros(len(still))
    gains[: 2 * joints] = np.repeat([1, 0.2], joints)  # Full torque is worth 1 rad, or 5 rad/s.
    states = np.tile(still, (len(idle) + 1, 1))
    feedback = lqr_gains(replace(problem, cost=LeastSquares(regulator)), states, idle)
    return Plan(states, idle, feedback, np.nan)


def _regulator(jacobian: Array, hessian: Array) -> tuple[Array, Array]:
    """The gains and the cost-to-go's Hessian, for these constant dynamics and this cost."""
    room = np.full((_REGULATED, jacobian.shape[1] - len(jacobian)), np.inf)
    jacobians, hessians = (np.tile(each, (_REGULATED, 1, 1)) for each in (jacobian, hessian))
    solution = sweep(Expansion(jacobians, np.zeros(hessians.shape[:2]), hessians, -room, room))
    return solution.gains[0], np.nan_to_num(solution.value_hessians[0], posinf=0, neginf=0)
