"""Each planner's time on the true two-link move, and iLQR beside CasADi's IPOPT."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from motorlearn.agents.planning.catalogue import PLANNERS, make_planner
from motorlearn.agents.planning.cost import LeastSquares
from motorlearn.agents.planning.problem import Plan, Problem
from motorlearn.agents.planning.standalone import plan
from motorlearn.arm_objectives import MoveObjective
from motorlearn.arrays import Array
from motorlearn.objective import Steps
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb
from motorlearn.scripts.true_problem import true_problem

DT = 0.02
SAME_COST = 1e-4  # relative


def run(quick: bool) -> Iterator[Row]:
    move, hold = true_problem("TwoLinkArm")
    repeats = 2 if quick else 7
    ipopt = None  # its milliseconds on the usual move
    if find_spec("casadi") is None:
        yield Row("IPOPT: skipped, as casadi is not installed", math.nan, "")
    else:
        for steps in (50,) if quick else (50, 500):
            problem = replace(move, cost=LeastSquares(MoveObjective(2, DT, steps)))
            timed, cost = _beside_ipopt(problem, np.tile(hold[0], (steps, 1)), repeats)
            ipopt = ipopt or timed.peer_value
            yield from (timed, cost)
    for task in ("TwoLinkArm", "TwoLinkCircle"):
        problem, guess = true_problem(task)
        best = make_planner("ilqr").solve(problem, guess).cost
        for name in PLANNERS:
            if name != "sampling":  # It has no tolerance to run to.
                solve = partial(make_planner(name).solve, problem, guess)
                row = _timed(f"{task}, {name}", solve, best, repeats)
                beside = ipopt and task == "TwoLinkArm"
                yield replace(row, peer="IPOPT", peer_value=ipopt) if beside else row
    for vectorized in (False, True):
        job = f"motorlearn.plan, NumPy pendulum, 100 steps{', vectorized' * vectorized}"
        solve = partial(_swing_pendulum, vectorized)
        yield _timed(job, solve, solve().cost, repeats)


def _timed(job: str, solve: Callable[[], Plan], best: float, repeats: int) -> Row:
    found = solve()
    if not (found.converged and found.cost <= best * (1 + SAME_COST)):
        job += f" (FAILED: cost {found.cost:.6g}, best {best:.6g})"
    return Row(job, 1e3 * cpu_seconds(solve, repeats), "ms", peak_mb=peak_mb(solve))


def _beside_ipopt(problem: Problem, guess: Array, repeats: int) -> Iterator[Row]:
    """IPOPT gets the loosest tolerance that reaches our cost, and its set-up is not timed."""
    ours = partial(make_planner("ilqr").solve, problem, guess)
    cost, steps = ours().cost, len(guess)
    program = _program(problem, steps)
    for tolerance in 10.0 ** -np.arange(1, 9):
        theirs = _ipopt(problem, guess, program, tolerance)
        if (their_cost := theirs()) <= cost * (1 + SAME_COST):
            break
    job = f"Two-link move, {steps} steps"
    row = _timed(f"{job}, iLQR", ours, their_cost, repeats)
    yield replace(row, peer="IPOPT", peer_value=1e3 * cpu_seconds(theirs, repeats))
    yield Row(f"{job}, cost reached", cost, "cost", "IPOPT", their_cost)


def _program(problem: Problem, steps: int) -> dict[str, Any]:
    """The move by multiple shooting, on scalar expressions with exact sparse Hessians."""
    import casadi as ca

    def rates(x: Any, torque: Any) -> Any:
        h, outer = 0.5 * ca.sin(x[1]), 4.905 * ca.cos(x[0] + x[1])
        shared = 1 / 3 + 0.5 * ca.cos(x[1])
        inertia = ca.blockcat([[5 / 3 + ca.cos(x[1]), shared], [shared, 1 / 3]])
        gravity = ca.vertcat(14.715 * ca.cos(x[0]) + outer, outer)
        coriolis = h * ca.vertcat(2 * x[2] * x[3] + x[3] ** 2, -(x[2] ** 2))
        return ca.vertcat(x[2:], ca.solve(inertia, torque - gravity + coriolis))

    x, u = ca.SX.sym("x", 4), ca.SX.sym("u", 2)
    slopes = [rates(x, u)]
    for ahead in (0.5, 0.5, 1.0):
        slopes.append(rates(x + ahead * DT * slopes[-1], u))
    after = x + DT / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
    step = ca.Function("step", [x, u], [ca.cse(after)]).map(steps)

    unknowns = ca.SX.sym("v", 6, steps)
    torques, states, goal = unknowns[:2, :], unknowns[2:, :], problem.context
    every = ca.horzcat(problem.start[4:], torques, goal[2:])
    cost = 0.001 / DT * ca.sumsqr(every[:, 1:] - every[:, :-1])
    cost += 1000 * ca.sumsqr(states[:2, -1] - goal[:2]) + 100 * ca.sumsqr(states[2:, -1])
    defects = states - step(ca.horzcat(problem.start[:4], states[:, :-1]), torques)
    return {"x": ca.vec(unknowns), "f": cost, "g": ca.vec(defects)}


def _ipopt(
    problem: Problem, guess: Array, program: dict[str, Any], tolerance: float
) -> Callable[[], float]:
    """A solve, which returns its cost, or infinity if its states break the dynamics."""
    import casadi as ca

    settings: dict[str, Any] = {"print_level": 0, "sb": "yes", "tol": tolerance, "mu_init": 1e-4}
    solver = ca.nlpsol("move", "ipopt", program, {"print_time": False, "ipopt": settings})
    first = np.hstack([guess, np.tile(problem.start[:4], (len(guess), 1))]).ravel()
    high = np.tile(np.append(problem.upper, np.full(4, np.inf)), len(guess))

    def solve() -> float:
        found = solver(x0=first, lbx=-high, ubx=high, lbg=0, ubg=0)
        return float(found["f"]) if np.abs(found["g"].full()).max() < 1e-4 else np.inf

    return solve


def _swing_pendulum(vectorized: bool) -> Plan:
    def dynamics(state: Array, control: Array) -> Array:
        angle, speed = state.T
        speed = speed + 0.05 * (control.T[0] - 9.81 * np.sin(angle))
        return np.array([angle + 0.05 * speed, speed]).T

    def objective(steps: Steps) -> Array:
        errors = (steps.next_state - [np.pi, 0]) * (steps.step == 99)[:, None]
        return np.hstack([0.1 * steps.control, 30 * errors])

    guess = np.ones(100)
    return plan(dynamics, objective, [0, 0], guess, lower=-4, upper=4, vectorized=vectorized)
