"""Agents by name: ``make_agent`` and ``load_agent``."""

import dataclasses
from pkgutil import resolve_name
from typing import Any

import gymnasium as gym
import numpy as np

from motorlearn.agents.base import Agent
from motorlearn.agents.encoding import adopt_statistics, encoding_difference
from motorlearn.agents.recipe import make_from
from motorlearn.agents.spaces import same_space
from motorlearn.agents.storage.archive import read_archive
from motorlearn.agents.world import Env, RewardFunction, World, single_env, spaces_of
from motorlearn.arrays import Data
from motorlearn.files import PathLike
from motorlearn.options import check_choice, check_count, check_flag, check_names
from motorlearn.task import Task


@dataclasses.dataclass(frozen=True)
class Entry:
    """What an agent is, and its class ("module:Class") for each kind of task, or for "any"."""

    summary: str
    classes: dict[str, str]
    baseline: bool = False  # needs the `baselines` extra


_LEARNER = "learner.agent:Learner"
_MODEL_BASED = {
    "arm": _LEARNER,
    "shot": "shot.agent:ShotAgent",
    "cycle": "racquet.agent:CycleAgent",
    "general": _LEARNER,
}
_BASELINE = {"any": "baselines.agent:BaselineAgent"}

AGENTS = {
    "hyperbf": Entry("Plans on a learned HyperBF model", _MODEL_BASED),
    "lwr": Entry("Plans on a locally weighted regression model", _MODEL_BASED),
    "lagrangian": Entry(
        "Plans on learned rigid-body dynamics", {"arm": _LEARNER, "general": _LEARNER}
    ),
    "oracle": Entry(
        "Plans on the true dynamics",
        {"arm": "learner.oracle:Oracle", "general": "running.oracle:RunningOracle"},
    ),
    "feedforward": Entry(
        "Tracks with a learned inverse model and PD control",
        {"arm": "thesis.feedforward:FeedforwardAgent"},
    ),
    "automaton": Entry("Learning automaton", {"shot": "thesis.direct_search:AutomatonAgent"}),
    "srv": Entry("Stochastic real-valued unit", {"shot": "thesis.direct_search:SRVAgent"}),
    "annealing": Entry("Simulated annealing", {"shot": "thesis.direct_search:AnnealingAgent"}),
    "raibert": Entry("Raibert's law, for running machines", {"general": "running.raibert:Raibert"}),
    "random": Entry("Acts at random", {"any": "random_agent:RandomAgent"}),
    "sac": Entry("Soft actor-critic", _BASELINE, baseline=True),
    "td3": Entry("Twin delayed DDPG", _BASELINE, baseline=True),
    "ppo": Entry("Proximal policy optimisation", _BASELINE, baseline=True),
    "tqc": Entry("Truncated quantile critics", _BASELINE, baseline=True),
    "crossq": Entry("CrossQ", _BASELINE, baseline=True),
}


def make_agent(
    name: str,
    env: Env | str | None = None,
    seed: int | None = None,
    reward: RewardFunction | None = None,
    describe: bool = True,
    *,
    observation_space: gym.Space[Any] | None = None,
    action_space: gym.Space[Any] | None = None,
    task: Task | None = None,
    **options: Any,
) -> Agent:
    """Make an untrained agent, whose method suits the kind of task that ``env`` describes.

    Args:
        name: One of ``AGENTS``.
        env: A Gymnasium environment, or its id.
        seed: Fixes the whole run. By default, a fresh one.
        reward: ``reward(observations, actions, next_observations)`` on batches. Without it, and
            without a description from the environment, model-based agents learn the reward.
        describe: Whether the agent is given the environment's description of its task.
        observation_space, action_space: In place of ``env``, for a loop of your own that calls
            ``act`` and ``observe``. ``task`` is then the description, if there is one.
        options: The agent's settings.
    """
    check_flag("describe", describe)
    if reward is not None and not callable(reward):
        raise ValueError(f"reward must be a function of (obs, action, next_obs), not {reward!r}.")
    if seed is None:
        seed = int(np.random.default_rng().integers(2**31))
    if env is None:
        world = World.of_spaces(observation_space, action_space, task if describe else None, reward)
    elif any(each is not None for each in (observation_space, action_space, task)):
        raise ValueError("Give either env, or observation_space, action_space and any task.")
    else:
        env = single_env(env)
        world = World.of(env, reward, describe)
    return _build(name, world, options, check_count("seed", seed, 0, 2**32 - 1), env)


def load_agent(
    path: PathLike,
    env: Env | str | None = None,
    reward: RewardFunction | None = None,
    *,
    task: Task | None = None,
    **options: Any,
) -> Agent:
    """Load a saved agent, ready to act and to learn on.

    Args:
        path: The file that ``save`` wrote.
        env: Where to practise. It must pose the saved task. By default, the saved environment is
            made again with its options, if it is registered and had no wrappers of its own.
        reward: The reward function, if the agent was given one.
        task: In place of ``env``, the description, if its objective is your own code.
        options: Settings to change.
    """
    data = read_archive(path, "agent")
    saved, encoding = data["world"], data["encoding"]
    if saved["reward_given"] and reward is None:
        raise ValueError(f"{path} was trained with a given reward: pass it again as reward=.")
    if task is not None:
        if env is not None:
            raise ValueError("Give either env or task.")
        world = World.of_spaces(*spaces_of(saved), task, reward)
    elif env is None:
        world, recipe = World.from_data(saved, reward), data["environment"]
        # Only a registered id is made, since any other could name a module to import.
        if recipe is not None and recipe["id"] in gym.registry:
            env = make_from(recipe)
            if not all(
                map(same_space, spaces_of(saved), (env.observation_space, env.action_space))
            ):
                env = None  # What the id makes is not what the agent practised on.
    else:
        env = single_env(env)
        world = World.of(env, reward, describe=saved["kind"] != "general")
    difference = _difference({**saved, "reward_given": reward is not None}, world.to_data())
    if difference is None and env is not None:
        difference = encoding_difference(encoding, env)
    if difference:
        raise ValueError(f"{path} was trained on a different task: its {difference}.")
    # The saved spaces keep the order of keys in which the agent learned to read observations.
    observations, actions = spaces_of(saved)
    world = dataclasses.replace(world, observation_space=observations, action_space=actions)
    agent = _build(data["name"], world, data["settings"] | options, data["seed"], env)
    if agent.changeable is not None and (fixed := options.keys() - {*agent.changeable}):
        raise ValueError(
            f"{min(fixed)} shaped what this {agent.name} agent has learned, so it cannot change. "
            f"These can: {', '.join(agent.changeable) or 'none'}."
        )
    agent.num_timesteps = data["num_timesteps"]
    # What one regressor has fitted is no use to another.
    agent.restore(data["learned"] | ({"model": None} if "regressor" in options else {}))
    agent.saved_encoding = encoding
    if env is not None:
        adopt_statistics(env, encoding)
    return agent


def agent_class(name: str, kind: str) -> type[Agent]:
    """The class that serves as the agent ``name`` on tasks of this kind."""
    entry = AGENTS[check_choice("agent", name, AGENTS)]
    place = entry.classes.get(kind) or entry.classes.get("any")
    if place is None:
        found = f"one of the kind {kind!r}"
        if kind == "general":
            found = "none (a wrapper that changes it, or a given reward, voids a description)"
        raise ValueError(
            f"The {name} agent needs a task of the kind {' or '.join(map(repr, entry.classes))}, "
            f"and this environment describes {found}."
        )
    try:
        found_class: type[Agent] = resolve_name(f"motorlearn.agents.{place}")
    except ModuleNotFoundError as error:
        if not entry.baseline:
            raise
        raise ModuleNotFoundError(
            f"The {name} agent needs {error.name}, which the baselines extra installs: "
            'run pip install ".[baselines]" in a clone of motorlearn.',
            name=error.name,
        ) from error
    return found_class


def _build(name: str, world: World, options: Data, seed: int, env: Env | None) -> Agent:
    cls = agent_class(name, world.kind)
    check_names(f"{name} option", options, [f.name for f in dataclasses.fields(cls.Settings)])
    settings = cls.Settings(**options)
    return cls.for_settings(settings)(name, world, settings, seed, env)


def _difference(saved: Any, given: Any, name: str = "task") -> str | None:
    """The first way in which two worlds' data differ, in words."""
    if isinstance(saved, dict) and isinstance(given, dict) and saved.keys() == given.keys():
        for key in saved:
            if found := _difference(saved[key], given[key], f"{name}.{key}".removeprefix("task.")):
                return found
        return None
    if isinstance(saved, list) and isinstance(given, list) and len(saved) == len(given):
        return _difference(dict(enumerate(saved)), dict(enumerate(given)), name)
    same = np.array_equal(saved, given) if isinstance(saved, np.ndarray) else saved == given
    return None if same else " ".join(f"{name} was {saved}, and is now {given}".split())
