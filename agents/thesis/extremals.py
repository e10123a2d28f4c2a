"""A HyperBF policy fitted to a field of extremals (thesis 4.6.2)."""

import math
from dataclasses import replace

import numpy as np

from motorlearn.agents.models.hyperbf import HyperBF
from motorlearn.agents.planning.closed_loop import closed_loop
from motorlearn.agents.planning.feedback import FeedbackLaw
from motorlearn.agents.planning.problem import Plan, Planner, Problem
from motorlearn.arrays import Array, Data
from motorlearn.options import check_count, check_number

_ITERATIONS = 30  # for an extremal, which starts from the plan's own feedback
_MOST_ROWS, _SEARCH_ROWS, _CENTRES = 2000, 250, 150
_TRIAL_STARTS = 10


class Extremals(FeedbackLaw):
    """Solves the problem from many starts near the plan's, and fits control to state and time.

    Where extremals run together, they no longer show how to correct an error, and a network alone
    drifts off. The thesis advises further feedback, so here the network learns what the extremals
    add to the plan's LQR. It is kept only if it beats LQR from fresh starts, as it may not if they
    belong to different local optima. Any plan but the one that it was prepared for gets LQR alone.

    Args:
        count: The number of extremals.
        spread: The standard deviation of their starts, in each entry's own units.
        with_lqr: False fits the whole control with the network alone, as the thesis did.

    Attributes:
        network: The fitted policy, if there is one.
    """

    def __init__(
        self, planner: Planner, count: int = 40, spread: float = 0.15, with_lqr: bool = True
    ) -> None:
        super().__init__(planner)
        self.count = check_count("count", count, 1, 10_000)
        self.spread = check_number("spread", spread, 0, above=True)
        self.with_lqr = with_lqr
        self.network: HyperBF | None = None
        self._reference: Array = np.empty((0, 0))  # the prepared plan's states

    def prepare(self, problem: Problem, plan: Plan, rng: np.random.Generator) -> None:
        self.network, self._reference = None, plan.states
        if not math.isfinite(plan.cost):
            return
        field = [
            self.planner.solve(nearby, plan, _ITERATIONS)
            for nearby in self._nearby(problem, self.count, rng)
        ]
        parts = [self._rows(problem, plan, each) for each in field if math.isfinite(each.cost)]
        if not parts:
            return
        inputs, targets = map(np.vstack, zip(*parts, strict=True))
        rows = rng.permutation(len(inputs))[:_MOST_ROWS]
        self.network = HyperBF(_CENTRES, search_rows=_SEARCH_ROWS).fit(inputs[rows], targets[rows])
        if self.with_lqr:
            trials = self._nearby(problem, _TRIAL_STARTS, rng)
            ours = sum(each.total(*closed_loop(self, each, plan)) for each in trials)
            if not ours < sum(each.total(*each.run(plan)) for each in trials):
                self.network = None

    def act(self, problem: Problem, plan: Plan, warm: bool = True) -> tuple[Array, Plan]:
        control = plan.control(problem.start, 0)
        step = len(self._reference) - len(plan.states)
        if self.network is None or not np.array_equal(plan.states, self._reference[step:]):
            return control, plan
        if not self.with_lqr:
            return self.network.predict([[*problem.start, step]])[0], plan
        # Less the network's error on the plan itself, so that the plan is followed exactly.
        offset = problem.start - plan.states[0]
        here, on_plan = self.network.predict([[*offset, step], [*0 * offset, step]])
        return control + here - on_plan, plan

    def to_data(self) -> Data:
        return {"network": self.network, "reference": self._reference, "with_lqr": self.with_lqr}

    def restore(self, data: Data) -> None:
        self.network, self._reference = data["network"], data["reference"]
        self.with_lqr = data["with_lqr"]

    def _nearby(self, problem: Problem, count: int, rng: np.random.Generator) -> list[Problem]:
        starts = rng.normal(problem.start, self.spread, (count, len(problem.start)))
        return [replace(problem, start=start) for start in starts]

    def _rows(self, problem: Problem, plan: Plan, extremal: Plan) -> tuple[Array, Array]:
        """The network's inputs and targets along one extremal."""
        states, controls = extremal.states[:-1], extremal.controls
        if self.with_lqr:
            states = states - plan.states[:-1]
            linear = plan.controls + np.einsum("kai,ki->ka", plan.gains, states)
            # At a limit, a linear control that lies beyond it is right already.
            exact = np.clip(linear, problem.lower, problem.upper) == controls
            controls = np.where(exact, 0.0, controls - linear)
        return np.column_stack([states, np.arange(len(states))]), controls
