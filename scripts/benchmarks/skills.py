"""Outcome models, basketball and the racquet, beside the direct methods and the thesis's own."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from sklearn.gaussian_process import GaussianProcessClassifier, kernels

from motorlearn.agents.catalogue import make_agent
from motorlearn.agents.evaluation import evaluate
from motorlearn.agents.search.outcome import SmoothedBins, WeightedSuccess
from motorlearn.agents.search.outcome_logistic import LogisticHyperBF
from motorlearn.arrays import Array, Data
from motorlearn.scripts.benchmarks import skills_problems as problems
from motorlearn.scripts.benchmarks.measure import Row, cpu_seconds, peak_mb

FIRST_SEED = 7000  # No default was chosen on these.
DIRECT: dict[str, tuple[str, Data]] = {
    "automaton": ("automaton", {}),
    "automaton, reward-penalty": ("automaton", {"scheme": "reward_penalty"}),
    "srv": ("srv", {}),
    "annealing": ("annealing", {}),
}
# Each task's options, and the shots after which it is scored.
SHOTS: dict[str, tuple[Data, list[int]]] = {
    "hit or miss": ({}, [100, 300]),
    "distance feedback": ({"feedback": "distance"}, [30]),
    "distance 3 to 7 m": ({"distance": (3, 7)}, [1000]),
}


def run(quick: bool) -> Iterator[Row]:
    """Defaults are medians of 20 seeds. Variants, which cost more or matter less, are of five."""
    seeds = range(FIRST_SEED, FIRST_SEED + (2 if quick else 20))
    yield from basketball(seeds, quick)
    yield from racquet(seeds)
    yield from outcome_models(seeds, quick)


def outcome_models(seeds: range, quick: bool) -> Iterator[Row]:
    def error(model: Any, count: int) -> float:
        chosen = seeds if model is models["logistic"] else seeds[:5]
        fits = (model.fit(*problems.example_trials(count, seed)) for seed in chosen)
        return float(np.median([problems.example_error(fit.predict) for fit in fits]))

    models = {
        "logistic": LogisticHyperBF(),
        "logistic, plain link": LogisticHyperBF(link="logistic"),
        "least squares": WeightedSuccess(),
        "local regression": WeightedSuccess("lwr"),
    }
    for count in (1000,) if quick else (1000, 5000):
        bins = error(SmoothedBins(), count)
        for name, model in models.items():
            job = f"Example 1, {count:,} trials, {name}"
            yield Row(job, error(model, count), "normalised error", "smoothed bins", bins)

    trials, name = problems.example_trials(300 if quick else 1000, 0), "GaussianProcessClassifier"
    ours, peer = LogisticHyperBF(), GaussianProcessClassifier(1.0 * kernels.RBF([1.0, 1.0]))
    job = f"Example 1, one set of {len(trials[0]):,} trials, logistic"
    seconds = cpu_seconds(lambda: ours.fit(*trials)), cpu_seconds(lambda: peer.fit(*trials), 1)
    yield Row(f"{job}: fit", seconds[0], "s", name, seconds[1], peak_mb(lambda: ours.fit(*trials)))
    peer_error = problems.example_error(lambda X: peer.predict_proba(X)[:, 1])
    yield Row(job, problems.example_error(ours.predict), "normalised error", name, peer_error)


def medians(
    name: str,
    settings: Data,
    env: Callable[[], Any],
    marks: list[int],
    seeds: range,
    score: Callable[[Any], Any],
) -> tuple[Array, float]:
    """The median scores after each number of steps, and the median CPU seconds of learning."""
    scores, seconds = [], np.zeros(len(seeds))
    for k, seed in enumerate(seeds):
        agent = make_agent(name, env(), seed, **settings)
        for mark in marks:
            start = time.process_time()
            agent.learn(mark - agent.num_timesteps)
            seconds[k] += time.process_time() - start
            scores.append(score(agent))
    return np.median(np.reshape(scores, (len(seeds), len(marks), -1)), 0), float(np.median(seconds))


def _peak_mb(name: str, settings: Data, env: Any, steps: int) -> float:
    return peak_mb(lambda: make_agent(name, env, 0, **settings).learn(steps))


def basketball(seeds: range, quick: bool) -> Iterator[Row]:
    for task, (options, marks) in SHOTS.items():
        marks = [min(marks[0], 200)] if quick else marks

        def env(options: Data = options) -> Any:
            return gym.make(problems.BASKETBALL, **options)

        main = {**DIRECT, "hyperbf": ("hyperbf", {})}
        agents = dict(main)
        if "feedback" in options:
            agents["hyperbf, on the reward alone"] = "hyperbf", {"objective": "reward"}
        if not options:
            agents["hyperbf, without the aiming model"] = "hyperbf", {"aim": False}
        if "distance" not in options:
            agents["lwr"] = "lwr", {}
        found = {
            label: medians(
                *agent, env, marks, seeds if label in main else seeds[:5], problems.hit_chance
            )
            for label, agent in agents.items()
        }
        for k, mark in enumerate(marks):
            chances = {label: float(scores[k, 0]) for label, (scores, _) in found.items()}
            peer = max(DIRECT, key=chances.__getitem__)
            for label, chance in chances.items():
                name, theirs = ("", None) if label in DIRECT else (peer, chances[peer])
                job = f"Basketball, {task}, {mark:,} shots: {label}"
                yield Row(job, chance, "hit probability", name, theirs, higher_is_better=True)
        best = problems.best_hit_chance(env())
        yield Row(f"Basketball, {task}: the best", best, "hit probability", higher_is_better=True)
        job = f"Basketball, {task}, {marks[-1]:,} shots: learning"
        memory = _peak_mb("hyperbf", {}, env(), marks[-1])
        yield Row(job, found["hyperbf"][1], "s", peer, found[peer][1], memory)


def racquet(seeds: range) -> Iterator[Row]:
    def learned(name: str, sees: bool, method: str, marks: list[int]) -> tuple[Array, float]:
        def env() -> Any:
            return gym.make(problems.RACQUET, observe_ball=sees)

        def scored(agent: Any) -> tuple[float, float]:
            # Evaluating on the agent's own environment would cut its episode short.
            return evaluate(agent, env(), 1000).mean_return, problems.hit_acceleration(agent)

        chosen = seeds if (name, method) == ("hyperbf", "bounce") else seeds[:5]
        return medians(name, {"method": method}, env, marks, chosen, scored)

    peer, (direct, direct_seconds) = (
        "the thesis's direct rule",
        learned("hyperbf", False, "direct", [5000]),
    )
    for name in ("hyperbf", "lwr"):
        for sees, method in ((False, "expected_cost"), (False, "bounce"), (True, "bounce")):
            job = f"Racquet, {'seeing' if sees else 'blind'}, {name}, {method}"
            marks = [500, 5000] if method == "bounce" and name == "hyperbf" else [5000]
            scores, seconds = learned(name, sees, method, marks)
            for mark, value in zip(marks, scores[:, 0], strict=True):
                rival, theirs = (peer, float(direct[0, 0])) if mark == 5000 else ("", None)
                yield Row(
                    f"{job}, {mark:,} steps", value, "return", rival, theirs, higher_is_better=True
                )
            if not sees:
                yield Row(f"{job}: acceleration at the hit", scores[-1, 1], "m/s²")
            env = gym.make(problems.RACQUET, observe_ball=sees)
            memory = _peak_mb(name, {"method": method}, env, 5000)
            yield Row(f"{job}: learning", seconds, "s", peer, direct_seconds, memory)
