"""Making a fast policy by imitating the planner on the agent's own model.

Each round plans from situations that the policy so far gets into (DAgger: Ross et al. 2011). The
policy's own run is the first guess, so that where several plans are as good, the lessons agree. A
plan's gains then label the states about it at no further cost, as in guided policy search (Levine
and Koltun 2013).
"""

import math

import numpy as np

from motorlearn.agents.dynamics.rows import Rows, spread
from motorlearn.agents.learner.controller import Controller, Situation
from motorlearn.agents.learner.imagination import Imagination, Situations
from motorlearn.agents.learner.policy_agent import NoPolicyError
from motorlearn.agents.models.perceptron import Adam, Perceptron
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.agents.planning.problem import Plan
from motorlearn.agents.planning.search import arrives, open_loop
from motorlearn.arrays import Array

HIDDEN = (64, 64)
ROUNDS = 8
_WORK, _OVERHEAD = 3000, 20
_ITERATIONS = 10
_SEARCHES = 4
_LESSONS = 12_000
_NEAREST, _FARTHEST = 0.003, 0.15
_UPDATES, _BATCH, _RATE = 1000, 128, 5e-3
_TESTS = 24
_SHORTEST_TEST = 20
_MEMORY = 0.6
_EDGE = 0.99


def imitate(controller: Controller, rows: Rows, starts: Array, described: bool) -> NetworkPolicy:
    """The network that stands in for this controller, or an error that says why none can."""
    planning, hardware = controller.planning, controller.planning.space.hardware
    if hardware.speed_sensor == "none" or hardware.held:
        cause = "the motors act late" if hardware.held else "the observation shows no speeds"
        raise NoPolicyError(
            f"A fast policy sees one observation at a time, and this task needs memory, as {cause}. "
            'Use feedback="replan".'
        )
    if planning.guarded:
        raise NoPolicyError(
            "A fast policy cannot keep clear of the stops that have ended this arm's episodes, as "
            'only planning checks each action against them. Use feedback="replan".'
        )
    if not len(starts):
        raise NoPolicyError(
            "A fast policy is made for the starts and goals that the agent has seen, and it has "
            "seen none: call learn first."
        )
    world = Imagination(planning, rows, starts, described)
    return Imitation(controller, world, np.random.default_rng([controller.seed, rows.size])).policy()


class Imitation:
    """One making of a policy. ``controller`` is how the agent plans when it does its best."""

    def __init__(self, controller: Controller, world: Imagination, rng: np.random.Generator):
        self.controller, self.world, self.rng = controller, world, rng
        self.planning = controller.planning
        self.lessons: list[tuple[Array, Array]] = []
        self.library: list[tuple[Plan, Array]] = []
        self.searches = _SEARCHES

    @np.errstate(all="ignore")
    def policy(self) -> NetworkPolicy:
        world, rng, planning = self.world, self.rng, self.planning
        steps = planning.steps(world.problem(world.seen.one(0)))
        count = math.ceil(_WORK / (steps + _OVERHEAD))
        tests, length = self._origins(_TESTS), max(steps, _SHORTEST_TEST)
        now = world.seen.one(len(world.starts) - 1)
        first = self.controller.join(now).plan
        self.library.append((first, now.context))
        origins = self._origins(count)
        plans = [(first, now)]
        plans += [(self._plan(origins.one(k), None), origins.one(k)) for k in range(count)]
        self._label(plans)
        observations = np.vstack([self.lessons[0][0], world.rows.before])
        sizes = (observations.shape[1], *HIDDEN, len(planning.space.limits))
        network = Perceptron.random(sizes, rng)
        policy = NetworkPolicy(network, observations.mean(axis=0), spread(observations))
        adam, candidates, costs = Adam(network), [], []
        for number in range(ROUNDS):
            self._fit(policy, adam, 3 if number == ROUNDS - 1 else 1)
            candidates.append(NetworkPolicy(network.copy(), policy.mean, policy.scale))
            costs.append(world.costs(world.run(policy, tests, length)))
            if number == ROUNDS - 1:
                break
            runs = world.run(policy, self._origins(count), length)
            origins = _joined(world.visited(runs, count // 2, rng), self._origins(count - count // 2))
            runs = world.run(policy, origins, steps)
            self._label(
                [(self._plan(origins.one(k), runs.controls[k]), origins.one(k)) for k in range(count)]
            )
        table = np.array(costs)
        finite = np.where(np.isfinite(table), table, table[np.isfinite(table)].max(initial=0))
        return candidates[int(finite.mean(axis=1).argmin())]

    def _origins(self, count: int) -> Situations:
        first = self.world.beginnings(count - count // 2, self.rng)
        return _joined(first, self.world.anywhere(count // 2, self.rng))

    def _plan(self, now: Situation, controls: Array | None) -> Plan | None:
        planning = self.planning
        problem, target = planning.begin(now.state, now.context, now.step or 0)
        steps = planning.steps(problem)
        if planning.samples:
            known = [] if controls is None else [open_loop(problem, controls[:steps])]
            if known:
                return planning.resampled(problem, known[0], self.rng)
            return planning.search(problem, target, known, 0, self.rng)[0]
        plan = None
        if controls is not None:
            plan = planning.planner.solve(problem, controls[:steps], _ITERATIONS)
            if math.isfinite(plan.cost) and (not target or arrives(problem, plan, target, planning.stake)):
                return plan
        plan = planning.search(problem, target, [self._nearest(now, steps)], 0, self.rng, True)[0]
        if target and not arrives(problem, plan, target, planning.stake) and self.searches:
            self.searches -= 1
            plan = planning.search(problem, target, [plan], 6, self.rng, True)[0]
        if not target or arrives(problem, plan, target, planning.stake):
            self.library.append((plan, now.context))
        return plan

    def _nearest(self, now: Situation, steps: int) -> Plan:
        space, scale = self.planning.space, self.planning.belief.scale
        best, found = np.inf, None
        for plan, _ in self.library:
            states = plan.states[: max(len(plan.controls) // 2, 1)]
            if space.deadline:
                if len(plan.controls) < steps:
                    continue
                states = plan.states[len(plan.controls) - steps :][:1]
            gaps = (((space.near(now.state, states) - states) / scale) ** 2).sum(axis=1)
            if gaps.min() < best or found is None:
                best = gaps.min()
                found = plan.after(len(plan.controls) - steps if space.deadline else int(gaps.argmin()))
        assert found is not None
        found = found.resized(steps)
        turns = space.near(found.states[0], now.state) - found.states[0]
        return Plan(found.states + turns, found.controls, found.gains, found.cost)

    def _label(self, plans: list[tuple[Plan | None, Situation]]) -> None:
        space, rng, scale = self.planning.space, self.rng, self.planning.belief.scale
        seen, wanted = [], []
        for plan, now in plans:
            if plan is None or not math.isfinite(plan.cost):
                continue
            count = _LESSONS // len(plans)
            kept = len(plan.controls) if space.deadline else max(len(plan.controls) // 2, 1)
            at = (kept * rng.random(count) ** (1 if space.deadline else 1.5)).astype(int)
            sizes = np.exp(rng.uniform(np.log(_NEAREST), np.log(_FARTHEST), (count, 1)))
            moves = sizes * scale * rng.normal(size=(count, len(scale)))
            states = plan.states[at] + moves
            controls = plan.controls[at] + (plan.gains[at] @ moves[..., None])[..., 0]
            seen.append(space.observations(states, now.context, (now.step or 0) + at))
            if self.planning.choices is None:
                wanted.append(space.actions(controls.clip(-space.limits, space.limits), states))
            else:
                wanted.append(1.6 * controls - 0.8)
        self.lessons.append((np.vstack(seen), np.vstack(wanted)))

    def _fit(self, policy: NetworkPolicy, adam: Adam, length: int) -> None:
        seen, wanted = (np.vstack(part) for part in zip(*self.lessons, strict=True))
        inputs = ((seen - policy.mean) / policy.scale).astype(np.float32)
        wanted = wanted.clip(-_EDGE, _EDGE).astype(np.float32)
        ages = np.repeat(np.arange(len(self.lessons))[::-1], [len(x) for x, _ in self.lessons])
        chances = _MEMORY**ages
        updates = length * _UPDATES
        batches = self.rng.choice(len(inputs), (updates, _BATCH), p=chances / chances.sum())
        for update, batch in enumerate(batches):
            outputs, tape = policy.network.forward(inputs[batch])
            errors = np.tanh(outputs) - wanted[batch]
            policy.network.backward(tape, errors.clip(-0.1, 0.1) / np.float32(_BATCH))
            adam.step(_RATE * min(1 - update / updates, (update + 1) / 30))


def _joined(first: Situations, second: Situations) -> Situations:
    return Situations._make(np.concatenate(pair) for pair in zip(first, second, strict=True))
