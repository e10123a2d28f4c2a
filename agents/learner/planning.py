"""Posing a belief and an objective as problems, and searching them for plans."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.leap_search import plan_leaps, steadied
from motorlearn.agents.learner.limits import Envelope
from motorlearn.agents.learner.objective import PlanningObjective
from motorlearn.agents.planning.equilibrium import (
    Equilibrium,
    best_equilibrium,
    hold_position,
    mixture_cost_to_go,
)
from motorlearn.agents.planning.horizon import Aim, Horizon
from motorlearn.agents.planning.problem import Guess, Plan, Planner, Problem
from motorlearn.agents.planning.sampling import Sampling
from motorlearn.agents.planning.search import (
    arrives,
    open_loop,
    restart,
    restart_towards,
    sample_widely,
)
from motorlearn.arrays import Array

SOLVE_ITERATIONS = 60
_POSTURES = 12
_HELD = 15  # steps, over which the gains that hold a posture settle
_MOST_GROWTH, _SHORTEST, _LONGEST = 20.0, 15, 100  # of errors along an open-loop plan; its steps


@dataclass(frozen=True, eq=False)
class Planning:
    """Plans on a belief.

    Attributes:
        horizon: The steps that a plan looks ahead, unless there is a deadline.
        choices: Every control, if the actions are discrete.
        samples: Whether plans are open-loop and found by sampling, as there are no derivatives.
        disturbed: Whether plans must stand up to noise.
        relaxes: Whether the planner proposes plans of discrete controls, as if they could be mixed.
        guarded: The limits that each action is checked against, if there are any.
        steadiness: The share of the stake that a plan of leaps pays for ending unsteadily.
    """

    belief: Belief
    objective: PlanningObjective
    planner: Planner
    horizon: int
    discount: float
    choices: Array | None = None
    samples: bool = False
    disturbed: bool = False
    relaxes: bool = False
    guarded: Envelope | None = None
    steadiness: float = 0.0
    _targets: dict[bytes, Equilibrium | None] = field(default_factory=dict, init=False)

    @property
    def space(self) -> StateSpace:
        return self.belief.space

    @property
    def stake(self) -> float:
        return self.objective.stake or self.objective.caution or 1.0

    @cached_property
    def reach(self) -> float:
        """How far the derived entries move in all, beside which their constants may be nothing."""
        states = self.belief.landmarks[:, : self.space.moving]
        return float(sum(np.ptp(function.values(states)) for function in self.space.kinematics))

    @property
    def fully_driven(self) -> bool:
        return not self.samples and 0 < self.space.joints == len(self.space.limits)

    @property
    def afresh(self) -> bool:
        """Whether each step has a search of its own, as one leap's plan is no guess at the next."""
        return self.space.leaps and not self.samples

    def problem(
        self,
        state: Array,
        context: Array,
        step: int,
        steps: int | None = None,
        target: Equilibrium | None = None,
    ) -> Problem:
        """The problem from this state. Its plans run to the deadline, or else for ``steps``."""
        space, objective, belief = self.space, self.objective, self.belief
        cost, limits = objective.cost, space.limits
        if self.afresh and space.deadline:  # Its model cannot see as far as the deadline.
            steps = min(steps or self.horizon, space.deadline - step)
        if (space.deadline and not self.afresh) or belief.one_step:
            last = space.deadline - 1 if space.deadline else step
            discount = 1.0 if objective.ending else self.discount
            cost = Horizon(cost, 0, last, discount, ending=objective.ending, endless=False)
        else:
            steps = steps or (min(self.horizon, _LONGEST) if self.samples else self.horizon)
            stay = 1.0 if self.samples else min(self.horizon, 1 / (1 - self.discount + 1e-9))
            floor = target.cost - 1e-3 * self.stake if target else 0.0
            aim = self._recovery if self.samples else None
            cost = Horizon(
                cost, step, step + steps - 1, self.discount, stay, aim, floor, objective.ending
            )
        return Problem(
            belief.dynamics, cost, state, -limits, limits, step, context, belief.scale, space.wraps
        )

    def steps(self, problem: Problem) -> int:
        assert isinstance(problem.cost, Horizon)
        return problem.cost.last + 1 - problem.first_step

    def begin(self, state: Array, context: Array, step: int) -> tuple[Problem, Equilibrium | None]:
        """The problem from a new start, and the best place to stay in if the task has no end."""
        problem, ending = self.problem(state, context, step), self.objective.ending
        if (
            self.space.deadline
            or self.samples
            or self.afresh
            or self.belief.one_step
            or (ending and ending.sought)
        ):
            return problem, None
        # For a new goal the nearest good posture matters. Otherwise one search serves every start.
        origin = state if len(context) else self.belief.starts[-1]
        with np.errstate(all="ignore"):
            if (key := np.append(context, origin).tobytes()) not in self._targets:
                self._targets.clear()
                self._targets[key] = self._best_equilibrium(replace(problem, start=origin))
            if target := self._targets[key]:
                target = target.nearest(problem, self.objective.cost, self.space.angles, self.stake)
        return self.problem(state, context, step, target=target), target

    def _best_equilibrium(self, problem: Problem) -> Equilibrium | None:
        """Sought from the start, from states known to pay, and from random postures."""
        space, postures = self.space, np.tile(problem.start, (_POSTURES, 1))
        postures[:, : space.angles] += np.random.default_rng(0).uniform(
            -np.pi, np.pi, (_POSTURES, space.angles)
        )
        guesses = np.vstack([problem.start, self.belief.landmarks, postures])
        guesses[:, space.speeds] = 0
        return best_equilibrium(problem, self.objective.cost, guesses)

    @np.errstate(all="ignore")
    def search(
        self,
        problem: Problem,
        target: Equilibrium | None,
        known: list[Plan],
        restarts: int,
        rng: np.random.Generator,
        brief: bool = False,
    ) -> list[Plan]:
        """Plans from known guesses and new ones, cheapest first."""
        planner, steps = self.planner, self.steps(problem)
        if self.samples:
            return [self._sample(problem, known, rng)]
        if self.afresh:
            steady = steadied(problem, self.steadiness * self.stake)
            return [plan_leaps(steady, self.belief, planner, self.stake, rng)]
        iterations = SOLVE_ITERATIONS // (4 if brief else 1 if self.space.deadline else 2)
        guesses: list[Guess] = [*known]
        if target:
            holds = [
                target._replace(gains=gains).holding(problem, None, steps)
                for gains in (target.gains, target.gentle)
            ]
            guesses.append(min(holds, key=lambda hold: problem.total(*problem.run(hold))))
        if self.fully_driven or not target:
            guesses.append(self.rest(problem))
        plans = [planner.solve(problem, guess, iterations) for guess in guesses]
        best = min(plans, key=lambda plan: plan.cost)
        # With torque to spare and no need to swing, there is no better optimum to look for.
        saturated = np.sum(np.abs(best.controls) >= problem.upper) / len(problem.upper)
        spare = math.isfinite(best.cost) and saturated < (3 if target else 0.1 * steps)
        there = arrives(problem, best, target, self.stake)
        if restarts and not (spare and (there if target else self.fully_driven)):
            near = best.controls if known else None
            if target:
                found = restart_towards(problem, planner, target, restarts, rng, self.stake, near)
            else:
                found = restart(
                    problem, planner, steps, restarts if self.space.deadline else 2, rng, near
                )
            plans += [planner.solve(problem, guess, iterations // 2) for guess in found]
        best = min(plans, key=lambda plan: plan.cost)
        # Some tasks are best met by keeping on the move, or have a cost with jumps.
        unaimed = target is None or not (brief or arrives(problem, best, target, self.stake))
        if restarts and (
            (unaimed and not self.space.deadline) or (self.objective.rough and not brief)
        ):
            tried = sample_widely(problem, self._sampler, steps, rng)[0]
            plans.append(planner.solve(problem, tried, iterations // 2))
        plans.sort(key=lambda plan: plan.cost)
        plans[0] = planner.solve(problem, plans[0], None if self.space.deadline else iterations)
        if self.disturbed and not self.space.deadline:
            plans = [_shaken(problem, plan, rng) for plan in plans]
        return sorted(plans, key=lambda plan: plan.cost)

    def moved(
        self, problem: Problem, target: Equilibrium | None, plan: Plan, context: Array, seed: int
    ) -> Plan:
        """A plan for the problem's context, from one that was made for another."""
        if not (self.fully_driven and self.space.deadline):
            return self.search(
                problem,
                target,
                [plan],
                0 if self.space.deadline else 6,
                np.random.default_rng(seed),
            )[0]
        # One leap to a far goal can land in a poor valley, so the context moves there in stages.
        for share in (0.2, 0.4, 0.6, 0.8):
            between = context + share * (problem.context - context)
            plan = self.planner.solve(replace(problem, context=between), plan, 1)
        # A fresh guess gets a short chance too, in case no path leads from one task to the other.
        rivals = (self.planner.solve(problem, guess, 2) for guess in (plan, self.rest(problem)))
        return self.planner.solve(problem, min(rivals, key=lambda rival: rival.cost))

    def rest(self, problem: Problem) -> Guess:
        """A guess that knows nothing of the objective: stay put if it can, or else be idle."""
        idle, still = (
            np.tile(self.space.idle(problem.start), (self.steps(problem), 1)),
            problem.start.copy(),
        )
        still[self.space.speeds] = 0
        return (
            hold_position(problem, still, idle)
            if self.fully_driven and not self.space.leading
            else idle
        )

    def resting(self, problem: Problem) -> Plan:
        """The same as a plan, in little time however long that is."""
        first = replace(problem.cost, last=problem.first_step + _HELD - 1)  # type: ignore[type-var]
        guess, steps = self.rest(replace(problem, cost=first)), self.steps(problem)
        if not isinstance(guess, Plan):
            return open_loop(problem, np.tile(guess[0], (steps, 1)))
        return Plan(guess.states[:2], guess.controls[:1], guess.gains[:1], np.nan).resized(steps)

    def resampled(self, problem: Problem, plan: Plan, rng: np.random.Generator) -> Plan:
        """An open-loop plan after two more generations."""
        problem, controls = self._foreseeable(problem, plan)
        return open_loop(problem, self._sampler.evolve(problem, controls[None], 2, rng)[0])

    def _sample(self, problem: Problem, known: list[Plan], rng: np.random.Generator) -> Plan:
        plan = known[0] if known else open_loop(problem, np.zeros((1, len(problem.lower))))
        problem, controls = self._foreseeable(problem, plan)
        found = sample_widely(problem, self._sampler, len(controls), rng)[0]
        tries = [found, controls]
        if self.relaxes and self.choices is not None:
            tries.append(
                self.planner.solve(replace(problem, lower=0 * problem.lower), found, 5).controls
            )
        return open_loop(problem, self._sampler.evolve(problem, np.array(tries), 1, rng)[0])

    def _foreseeable(self, problem: Problem, plan: Plan) -> tuple[Problem, Array]:
        """The problem and controls for the steps before small errors have grown large."""
        state, scale, context, step = (
            problem.start,
            self.belief.scale,
            problem.context,
            problem.first_step,
        )
        problem = self.problem(state, context, step)
        controls = plan.resized(self.steps(problem)).controls
        if self.space.deadline or self.belief.one_step:
            return problem, controls
        starts = state + 1e-6 * scale * np.eye(len(state) + 1, len(state), -1)
        paths = problem.dynamics.simulate(starts, np.tile(controls, (len(starts), 1, 1)))
        growth = np.abs((paths[1:] - paths[0]) / (1e-6 * scale)).max(axis=(0, 2))
        steps = min(max(int(np.cumprod(growth < _MOST_GROWTH).sum()), _SHORTEST), len(controls))
        return self.problem(state, context, step, steps), controls[:steps]

    @cached_property
    def _sampler(self) -> Sampling:
        return Sampling(self.choices, population=36)

    @cached_property
    def _recovery(self) -> Aim | None:
        """The terminal cost of open-loop plans that can fail.

        They cannot look far ahead on an unstable system, so a slow drift towards failure costs them
        nothing. A regulator's cost-to-go prices that drift.
        """
        home, caution, belief = self.objective.home, self.objective.caution, self.belief
        if home is None or self.choices is None:
            return None
        limits = self.space.limits
        problem = Problem(
            belief.dynamics, self.objective.cost, home, -limits, limits, scale=self.objective.strays
        )
        hessian = mixture_cost_to_go(problem, home, self.choices)
        # Where the reward says where to go, that matters more than staying at home.
        caution *= 0.1 if self.objective.stake else 1.0
        return Aim(home, caution * hessian, self.space.wraps, caution * _LONGEST)


def _shaken(problem: Problem, plan: Plan, rng: np.random.Generator) -> Plan:
    """The plan, costed halfway to what its own gains achieve with 2% of noise on the controls.

    Replanning recovers from more than the gains do, so the truth lies between the two.
    """
    assert isinstance(problem.cost, Horizon)
    problem = replace(problem, cost=replace(problem.cost, stay=1.0))
    noises = rng.normal(0, 0.02 * problem.upper, (12, *plan.controls.shape))
    runs = (problem.follow(plan.controls + noise, plan.states, plan.gains) for noise in noises)
    return replace(plan, cost=(plan.cost + sum(problem.total(*run) for run in runs) / 12) / 2)
