"""What plans minimise: the task's own cost, and what keeps them where the model can be trusted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motorlearn.agents.dynamics import dictionary as role
from motorlearn.agents.dynamics.region import bowl, middle, offsets
from motorlearn.agents.dynamics.reward import Fit, RewardModel, endings
from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.dynamics.terms import Terms
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.costs import GivenCost, Link, Shown, TermsCost, WithinEpisode
from motorlearn.agents.learner.given import GivenReward
from motorlearn.agents.learner.limits import Envelope
from motorlearn.agents.models.features import sample
from motorlearn.agents.planning.cost import Cost, LeastSquares, Limits, Sum
from motorlearn.agents.planning.horizon import Ending
from motorlearn.arrays import Array
from motorlearn.objective import Steps
from motorlearn.task import ArmTask

EFFORT = (
    0.01  # of the stake, for full control or a usual speed, where the reward charges for neither
)
_GUIDANCE = 0.3  # of a given reward's jump
_RESERVE = 0.4  # of the range of a step's cost, for the square of a control's excess over half
_SMOOTHING = 0.03  # of that, for the square of the whole control, if sensors are noisy
_FARTHEST = 1e4  # spreads from the data, at which states are held for a given reward
_CAUTION = 1e-3  # of the loss from a failure, for a step that strays one deviation
_MOST_CAUTION = 0.1  # of the stake, so that the reward still sets the aim
_AT_LIMIT = 50.0  # times the stake, for a step that uses up the whole margin of a limit
_MARGIN = 2.0  # in log odds from the threshold, beyond which rewards outweigh any failure


class PlanningObjective(NamedTuple):
    """The cost of a step.

    Attributes:
        stake: How much of it typically hangs on the state; 0 if all states have paid alike.
        ending: How episodes terminate early, if they do.
        caution: What a step pays for straying from where episodes start, if they can fail.
        home: The best state known to stay in, if they can.
        strays: How far each entry has typically been from the start, if they can.
        guards: The part of the cost that keeps plans from end stops, for a stake of 1.
        undecided: Whether no state has paid better than another, though the last step yet may.
        unpaid: If a sparse reward alone says where to go, the most that a step outside it earns.
        distrust: What takes back an approximate reward's promises, beyond the states seen. Practice
            goes without it, and so finds out.
        rough: Whether it may have jumps that no slope leads to, as a given reward may.
    """

    cost: Cost
    stake: float
    ending: Ending | None = None
    caution: float = 0.0
    home: Array | None = None
    strays: Array | float = 1.0
    guards: Cost | None = None
    undecided: bool = False
    unpaid: float = -np.inf
    distrust: Cost | None = None
    rough: bool = False

    @property
    def flat(self) -> bool:
        """Whether nothing seen so far says where to go."""
        return not self.stake and self.ending is None


@dataclass(frozen=True, eq=False)
class ObjectiveBuilder:
    """Makes the objective from a belief, and from the ``task`` or the reward that is ``given``.

    Attributes:
        rows: The transitions, with the rewards that the belief was fitted to.
        remaining: The steps' worth of reward that terminating forgoes.
        disturbed: Whether the system does not do the same thing twice.
        envelope: The limits, if there are any.
    """

    belief: Belief
    rows: Rows
    task: ArmTask | None
    given: GivenReward | None
    remaining: float
    disturbed: bool
    envelope: Envelope | None = None

    def build(self) -> PlanningObjective:
        space, reward = self.belief.space, self.belief.reward
        shaped = False
        if self.task:
            parts: list[Cost] = [LeastSquares(self.task.objective)]
            if space.hardware.held:
                parts = [Shown(parts[0], space)]
            if not space.deadline:
                parts = [WithinEpisode(parts[0], self.task.horizon - 1)]
            stake, forgone = 0.0, 0.0
        elif reward is None:
            return PlanningObjective(self._limits(1.0, 0.0), 0.0, guards=self._guards(1.0))
        elif self.given and self.given.goals and (reward.region or not reward.smooth.spread):
            parts, stake, forgone, shaped = self._towards_goal(self.given, reward)
        elif self.given:
            parts, stake, forgone, shaped = self._given(self.given, reward)
        else:
            parts, stake, forgone, shaped = self._learned(reward)
        task_cost, steps = _sum(parts), self._some_steps()
        with np.errstate(all="ignore"):
            costs = np.nan_to_num(task_cost.values(steps), posinf=0, neginf=0)
        size, undecided = (
            stake or float(costs.std()) or 1.0,
            bool(space.deadline and not (stake or self.task)),
        )
        stake = size if self.task or undecided else stake
        if not self.task and (shaped or not self._charges_controls(task_cost, steps, size)):
            parts.append(self._limits(EFFORT * size, EFFORT * size * shaped))
        if self.disturbed and not space.deadline:
            # The best way up to a balance uses all the torque, which leaves none to correct with.
            reserve = _RESERVE * float(np.ptp(np.quantile(costs, [0, 0.9])))
            parts.append(self._limits(reserve, 0.0, free=0.5))
            if self.belief.noise:  # High gains would spend it on the sensors' noise.
                parts.append(self._limits(_SMOOTHING * reserve, 0.0))
        if guards := self._guards(max(size, float(costs.std()))):
            parts.append(guards)
        objective = PlanningObjective(
            _sum(parts),
            stake,
            guards=self._guards(1.0),
            undecided=undecided,
            rough=bool(self.given),
        )
        if (
            reward
            and reward.region
            and stake == reward.jump
            and not (self.given and self.given.goals)
        ):
            objective = objective._replace(unpaid=reward.best - 0.7 * reward.jump)
        if reward and not (self.given or reward.smooth.exact or space.deadline) and stake:
            objective = objective._replace(distrust=self._distrust(reward.smooth))
        if not self.belief.termination:
            return objective
        if self.task:
            return self._with_failure(objective, costs)
        return self._with_ending(objective, forgone)

    def _learned(self, reward: RewardModel) -> tuple[list[Cost], float, float, bool]:
        """The parts of the cost, its stake, the reward that costs 0, and whether it is a stand-in.

        A tiny or sparse reward has no slope where a plan starts. So its logarithm, or the distance
        to where it is paid, stands in for it.
        """
        space, smooth = self.belief.space, reward.smooth
        of_state = np.isin(
            space.roles, (role.CONTROL, role.PREVIOUS, role.GOAL, role.PHASE), invert=True
        )
        of_state |= self.belief.one_step  # Then the action is all there is to choose.
        stake = smooth.spread * bool(of_state[smooth.terms.reads()].any())
        forgone = smooth.ceiling if smooth.ceiling < np.inf else smooth.top + 0.1 * smooth.spread
        forgone = 0.0 if -smooth.spread * 30 < smooth.top <= 0 else forgone
        parts: list[Cost] = [self._regret(smooth, forgone)]
        shaped = smooth.logarithmic or bool(reward.region and not stake)
        if reward.region and of_state[reward.region.reads()].any():
            jump = reward.jump

            def outside(depths: Array) -> tuple[Array, Array]:
                return jump * depths**2 / (1 + depths**2), 2 * jump * depths / (1 + depths**2) ** 2

            parts.append(TermsCost(space, reward.region, outside if stake else _logarithmic(jump)))
            stake, forgone = stake + jump, forgone + jump
        if (last := reward.deadline) and space.deadline:
            parts.append(
                self._regret(last, max(last.top, min(last.ceiling, 0.0)), space.deadline - 1)
            )
            stake += last.spread / space.deadline
        return (
            parts,
            stake,
            reward.best if smooth.logarithmic else forgone,
            shaped or not smooth.exact,
        )

    def _distrust(self, fit: Fit) -> Cost | None:
        space, states = self.belief.space, self.belief.space.states(self.rows.after)
        places = np.delete(np.arange(space.moving), space.speeds)
        turning = np.pad(space.wraps, (0, len(places) - space.angles))
        centre = middle(states[:, places], turning)
        squares = offsets(states[:, places], centre, turning) ** 2
        weights = 1 / (squares.max(axis=0) + 1e-12 * self.belief.scale[places] ** 2)
        weights /= 2 * max((squares @ weights).max(), 1.0)
        unit, most = np.eye(len(space.roles))[places], 2 * (fit.ceiling - fit.top)

        def beyond(depths: Array) -> tuple[Array, Array]:
            outside = np.maximum(depths, 1)
            return most * (1 - 1 / outside), most * (depths > 1) / outside**2

        seen = bowl(unit, turning, centre, weights)
        return TermsCost(space, seen, beyond) if most < np.inf else None

    def _regret(self, fit: Fit, best: float, only: int | None = None) -> Cost:
        def link(values: Array) -> tuple[Array, Array]:
            rewards, slopes = fit.capped(values)
            return best - rewards, -slopes

        return TermsCost(self.belief.space, fit.terms, link, fit.reads_next, only)

    def _given(
        self, given: GivenReward, reward: RewardModel
    ) -> tuple[list[Cost], float, float, bool]:
        belief, space = self.belief, self.belief.space
        rows = self.rows.take(~self.rows.terminated if not belief.one_step else slice(None))
        # How differently these actions would have paid in other states.
        others = rows.take(np.roll(np.arange(rows.size), rows.size // 2))
        changes = np.abs(given(others.before, rows.actions, others.after) - rows.rewards)
        stake = float(changes.mean()) * bool(changes.max() > 1e-2 * np.ptp(rows.rewards))
        best = reward.best + 0.1 * stake
        best = 0.0 if -30 * stake < reward.best <= 0 else best
        # What terminating has paid beyond any other step is counted as its bonus.
        extra = reward.final.top if reward.final else 0.0
        span = (rows.rewards.min() if extra < 0 else -np.inf, reward.best if extra > 0 else np.inf)
        parts: list[Cost] = [GivenCost(space, given, best, belief.scale, self._bounds(), span)]
        if reward.region:  # A jump has no slope, so a lesser pull towards it is added.
            parts.append(TermsCost(space, reward.region, _logarithmic(_GUIDANCE * reward.jump)))
            return parts, max(stake, reward.jump), best, True
        return parts, stake, best, False

    def _towards_goal(
        self, given: GivenReward, reward: RewardModel
    ) -> tuple[list[Cost], float, float, bool]:
        """For a goal environment's sparse reward, the distance to the goal stands in."""
        rows, jump = self.rows, reward.jump or 1.0
        unit = 0.05 * float(given.distances(rows.after).mean()) + 1e-300

        def nearness(before: Array, actions: Array, after: Array) -> Array:
            rewards: Array = -jump * np.log1p(given.distances(after) / unit)
            return rewards

        cost = GivenCost(self.belief.space, nearness, 0.0, self.belief.scale, self._bounds())
        return [cost], jump, reward.best + (0.0 if reward.region else jump), True

    def _bounds(self) -> Array:
        """The least and greatest states that a given reward is asked about."""
        belief = self.belief
        bounds: Array = belief.landmarks.mean(axis=0) + _FARTHEST * belief.scale * np.array(
            [[-1], [1]]
        )
        if belief.motion:
            within = bounds[:, : belief.space.moving]
            within[:] = within.clip(*belief.motion.bounds)
        return bounds

    def _some_steps(self) -> Steps:
        """A sample of the rows, in the context of the last. With none, stays at the landmarks."""
        space, rows = self.belief.space, self.rows.take(sample(self.rows.size, 100))
        if not rows.size:
            states = self.belief.landmarks
            first = np.zeros(len(states), dtype=np.int64)
            return Steps(
                states, space.idle(states).copy(), states, first, np.zeros(len(space.goals))
            )
        context = space.context(self.rows.before[-1])
        step = np.minimum(rows.step, (space.deadline or 10**9) - 1)
        return Steps(*space.transitions(rows), step, context)

    def _charges_controls(self, cost: Cost, steps: Steps, size: float) -> bool:
        """Whether the cost bends in every control, which a Newton step needs."""
        n, limits = steps.state.shape[1], self.belief.space.limits
        bends = cost.expand(steps)[1].mean(axis=0).diagonal()[n : n + len(limits)]
        return bool((bends * limits**2 > 1e-7 * size).all())

    def _limits(self, effort: float, haste: float, free: float = 0.0) -> Cost:
        """Charges for controls beyond the share ``free`` of their limits, and for speeds."""
        space, scale = self.belief.space, self.belief.scale
        speeds = np.zeros(len(scale))
        speeds[space.speeds] = haste / scale[space.speeds] ** 2
        upper = np.append(free * space.limits, 0 * scale)
        return Limits(-upper, upper, np.append(effort / space.limits**2, speeds))

    def _guards(self, stake: float) -> Cost | None:
        parts = [self._end_stops(stake)]
        if self.envelope:
            weight = _AT_LIMIT * stake / self.envelope.margins.mean() ** 2
            weight *= 1 if self.belief.motion else 10  # A simulator's own physics brake at a bound.
            parts.append(self.envelope.narrowed(1.0, weight))
        return _sum([*filter(None, parts)]) if any(parts) else None

    def _end_stops(self, stake: float) -> Cost | None:
        """The model knows nothing of what happens at an end stop, so plans keep clear of one."""
        stops, scale, space = self.belief.stops, self.belief.scale, self.belief.space
        if np.isinf(stops).all():
            return None
        margins, free = 0.1 * scale, np.full(len(space.limits), np.inf)
        weights = np.append(0 * space.limits, stake / margins**2)
        return Limits(
            np.append(-free, stops[0] + margins), np.append(free, stops[1] - margins), weights
        )

    def _with_failure(self, objective: PlanningObjective, costs: Array) -> PlanningObjective:
        """A described cost never pays for going on, so a stop is charged as a run of bad steps.

        One that comes where the cost is near its least is the task's own end, and is left alone.
        """
        space, termination = self.belief.space, self.belief.termination
        assert termination is not None
        ends = self.rows.take(endings(space, self.rows)[0])
        steps = Steps(*space.transitions(ends), ends.step, self._some_steps().context)
        if not space.deadline and np.median(objective.cost.values(steps)) < np.median(costs) / 4:
            return objective
        odds = TermsCost(space, termination.odds, lambda values: (values, np.ones(len(values))))
        forgone = 2 * max(float(np.quantile(costs, 0.9)), objective.stake)
        return objective._replace(ending=Ending(odds, forgone, self._limits(0.0, 0.0), False))

    def _with_ending(self, objective: PlanningObjective, forgone: float) -> PlanningObjective:
        belief, space, rows, stake = self.belief, self.belief.space, self.rows, objective.stake
        assert belief.termination is not None
        (odds, threshold), final = belief.termination, belief.reward and belief.reward.final
        final = final or Fit(Terms.constant(len(space.roles), 0.0))
        ordinary = rows.take(~rows.terminated & np.isfinite(rows.rewards))
        loss = (
            float(ordinary.rewards.max(initial=-np.inf if ordinary.size else 0)) * self.remaining
            - final.top
        )
        # A fit to a few failures leaves a slight risk everywhere. Times a large loss, that would
        # keep the agent from safe rewards, so the odds fall the faster the greater the loss.
        firmness = max(np.log(max(loss / stake, 1.0)) / _MARGIN - 1, 0.0) if stake else 0.0

        def firmed(values: Array) -> tuple[Array, Array]:
            return values + firmness * np.minimum(values - threshold, 0), 1 + firmness * (
                values < threshold
            )

        ending = Ending(TermsCost(space, odds, firmed), forgone, self._regret(final, 0.0), loss < 0)
        if not (caution := min(_CAUTION * max(loss, 0.0), _MOST_CAUTION * stake or np.inf)):
            return objective._replace(ending=ending)

        # Failures yet to be met lie far from the start.
        n, turning = space.moving, np.arange(len(belief.scale)) < space.angles
        start, states = middle(belief.starts, turning), space.states(rows.after)
        squares = np.mean(offsets(states, start, turning) ** 2, axis=0) + 1e-6 * belief.scale**2
        strays = bowl(np.eye(n, len(space.roles)), turning[:n], start[:n], 1 / (n * squares[:n]))
        parts = [
            objective.cost,
            TermsCost(space, strays, _logarithmic(caution)),
        ]
        if stake:
            well_paid = ordinary.rewards >= np.quantile(ordinary.rewards, 0.95)
            start = middle(space.states(ordinary.before[well_paid]), turning)
        cost = _sum([*parts, self._limits(caution, 0.0)])
        return objective._replace(
            cost=cost, ending=ending, caution=caution, home=start, strays=np.sqrt(squares)
        )


def _logarithmic(weight: float) -> Link:
    """weight·log(1 + depth), which draws a plan in from afar without outweighing all else."""
    return lambda depths: (weight * np.log1p(depths), weight / (1 + depths))


def _sum(parts: list[Cost]) -> Cost:
    """Their sum, in which charges on the sizes of entries are merged, since that is quicker."""
    parts = [each for part in parts for each in (part.parts if isinstance(part, Sum) else [part])]
    sizes = [part for part in parts if isinstance(part, Limits) and not part.upper.any()]
    if len(sizes) > 1:
        merged = Limits(
            sizes[0].lower, sizes[0].upper, np.sum([part.weights for part in sizes], axis=0)
        )
        parts = [*(part for part in parts if part not in sizes), merged]
    return Sum(tuple(parts)) if len(parts) > 1 else parts[0]
