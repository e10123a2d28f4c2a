"""Making a fast policy by imitating the planner on the agent's own model.

Each round plans from situations that the policy so far gets into (DAgger: Ross et al. 2011). The
policy's own run is the first guess, so that where several plans are as good, the lessons agree. A
plan's gains then label the states about it at no further cost, as in guided policy search (Levine
and Koltun 2013).
"""

import dataclasses

import numpy as np

from motorlearn.agents.dynamics.rows import Rows
from motorlearn.agents.learner.controller import Controller
from motorlearn.agents.learner.imagination import Imagination
from motorlearn.agents.learner.planning import Planning
from motorlearn.agents.learner.policy_agent import NoPolicyError
from motorlearn.agents.learner.student import Student
from motorlearn.agents.learner.teacher import Lesson, Teacher
from motorlearn.agents.models.perceptron import Perceptron
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.arrays import Array

UPDATES = (1500, 1000, 1000, 1000, 1000, 1000, 2000, 8000)  # of the network, in each round
_TESTS = 48  # situations, from which the rounds' policies are compared
_SHORTEST_RUN = 20  # steps. However short the plans, a policy's errors have time to add up.
_USEFUL = 0.5  # the least share of the planner's gain over doing nothing
_SLIGHT = 0.02  # of the stake, for a loss in each step that does not count


@np.errstate(all="ignore")
def imitate(controller: Controller, rows: Rows, starts: Array, described: bool) -> NetworkPolicy:
    """The network that stands in for this controller, or an error that says why none can."""
    planning = controller.planning
    _check_task(planning)
    rng = np.random.default_rng([controller.seed, rows.size])
    world = Imagination(planning, rows, starts, described, rng)
    teacher = Teacher(controller, world.seen.one(len(starts) - 1), rng)
    policy = _best(_dagger(teacher, world), world)
    # Until it has seen a plan's worth of steps, a learned model's promises mean little.
    if planning.belief.motion is None or rows.size >= world.horizon:
        _check_useful(policy, teacher.searched[0], world)
    return policy


def _dagger(teacher: Teacher, world: Imagination) -> list[NetworkPolicy]:
    """The policy after each round."""
    count = teacher.most_lessons(world.horizon)
    teacher.begin(world.origins(4 * count).distinct())
    student = Student(world.planning, world.rows.before, teacher.searched, world.rng)
    policies = [student.fitted(UPDATES[0])]
    for updates in UPDATES[1:]:
        runs = world.run(policies[-1], world.origins(count), _run_length(world))
        origins = world.visited(runs, count).mixed_with(world.origins(count)).distinct()
        lessons = teacher.improve(world.run(policies[-1], origins, world.horizon))
        student.add(teacher.searched, lessons)
        policies.append(student.fitted(updates))
    return policies


def _run_length(world: Imagination) -> int:
    return 1 if world.planning.belief.one_step else max(world.horizon, _SHORTEST_RUN)


def _best(policies: list[NetworkPolicy], world: Imagination) -> NetworkPolicy:
    """The one with the least regret on the model. No one test's regret counts for more than 1."""
    tests, steps = world.origins(_TESTS), _run_length(world)
    costs = np.array([world.costs(world.run(policy, tests, steps)) for policy in policies])
    least = costs.min(axis=0)
    regrets = (costs - least) / (np.abs(least) + world.planning.stake)
    return policies[int(np.nan_to_num(1 - 1 / (1 + regrets)).mean(axis=1).argmin())]


def _check_task(planning: Planning) -> None:
    hardware = planning.space.hardware
    if hardware.speed_sensor == "none" or hardware.held:
        cause = "the motors act late" if hardware.held else "the observation shows no speeds"
        raise NoPolicyError(
            f"A fast policy sees one observation at a time, and this task needs memory, as {cause}."
            ' Use feedback="replan".'
        )
    if planning.guarded:
        raise NoPolicyError(
            "A fast policy cannot keep clear of the stops that have ended this arm's episodes, as "
            'only planning checks each action against them. Use feedback="replan".'
        )


def _check_useful(policy: NetworkPolicy, first: Lesson, world: Imagination) -> None:
    """Refuse a policy that the model says would fail from the latest start."""
    steps, start = len(first.plan.controls), world.seen.take(np.array([len(world.starts) - 1]))
    blank = Perceptron(policy.network.sizes, np.zeros_like(policy.network.parameters))
    own, idle = (
        world.costs(world.run(each, start, steps))[0]
        for each in (policy, dataclasses.replace(policy, network=blank))
    )
    problem = world.problem(first.now, steps)
    planned = problem.total(first.plan.states, first.plan.controls)
    slight = _SLIGHT * world.planning.stake * steps
    if planned < idle and own - planned > (1 - _USEFUL) * (idle - planned) + slight:
        raise NoPolicyError(
            f"No fast policy was found for this task. On the agent's model the best one costs "
            f"{own:.3g}, where planning costs {planned:.3g} and doing nothing {idle:.3g}. Practise "
            'more, or use feedback="replan".'
        )
