"""Scores on eight held-out systems, from 0 (idle or random) to 1 (a controller that knows them)."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import Policy, evaluate
from motorlearn.options import check_names
from motorlearn.scripts.benchmarks import unseen_reaching, unseen_systems
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds
from motorlearn.scripts.benchmarks.unseen_simulation import Simulation

EPISODES = 5  # that score each seed
RANDOM_RUNS = 4  # from each start, so that luck hardly moves the floor
FIRST_START = 10_000  # the first scored episode's seed, far from any that practice uses


class System(NamedTuple):
    """An environment, and its budget of practice in full-length episodes.

    The budget is spent in steps, so episodes that terminate early leave room for more.
    """

    make: type[Simulation]
    budget: int


# The budgets were fixed before any learner ran.
SYSTEMS = {
    "ball-on-beam": System(unseen_systems.BallOnBeam, 3),
    "planar-quadrotor": System(unseen_systems.PlanarQuadrotor, 4),
    "polar-arm": System(unseen_reaching.PolarArm, 5),
    "rover": System(unseen_reaching.Rover, 8),
    "rotary-pendulum": System(unseen_systems.RotaryPendulum, 8),
    "pendubot": System(unseen_systems.Pendubot, 10),
    "crane": System(unseen_reaching.Crane, 12),
    "three-link-reacher": System(unseen_reaching.ThreeLinkReacher, 12),
}


class Result(NamedTuple):
    """One seed's mean returns on the same starts, and the CPU seconds an episode of practice."""

    score: float
    earned: float
    floor: float
    reference: float
    seconds: float


class Scripted(NamedTuple):
    """A policy that takes its actions from a function, whatever it observes."""

    act: Callable[[], Any]

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, None]:
        return self.act(), None


def run(quick: bool) -> Iterator[Row]:
    make_agent("hyperbf", "Pendulum-v1", seed=0).learn(20)  # Compiling is timed elsewhere.
    for name in list(SYSTEMS)[: 2 if quick else None]:
        results = score(name, range(1 if quick else 3))
        scores = [result.score for result in results]
        job = f"{name}, hyperbf, {SYSTEMS[name].budget} episodes"
        yield Row(f"{job}: median", float(np.median(scores)), "score", higher_is_better=True)
        yield Row(f"{job}: worst seed", min(scores), "score", higher_is_better=True)
        yield Row(f"{job}: an episode", float(np.median([each.seconds for each in results])), "s")


def score(name: str, seeds: Iterable[int] = range(3), agent: str = "hyperbf") -> list[Result]:
    """Train an agent that is told nothing, once a seed. A score may fall outside 0 to 1."""
    check_names("system", [name], SYSTEMS)
    make, budget = SYSTEMS[name]
    results = []
    for seed in seeds:
        learner = make_agent(agent, make(), seed, describe=False)
        seconds = cpu_seconds(partial(learner.learn, budget * make.length), repeats=1)
        earned = _mean_return(learner, make(), seed)
        idle, random, reference = yardsticks(make(), seed)
        floor = max(idle, random)
        share = (earned - floor) / (reference - floor)
        results.append(Result(share, earned, floor, reference, seconds / budget))
    return results


def yardsticks(env: Simulation, seed: int) -> list[float]:
    """The mean returns of doing nothing, of random actions and of the reference controller."""
    env.action_space.seed(seed)
    acts = [lambda: env.idle, env.reference, *[env.action_space.sample] * RANDOM_RUNS]
    idle, reference, *random = (_mean_return(Scripted(act), env, seed) for act in acts)
    return [idle, float(np.mean(random)), reference]


def _mean_return(policy: Policy, env: Simulation, seed: int) -> float:
    return evaluate(policy, env, EPISODES, FIRST_START + EPISODES * seed).mean_return
