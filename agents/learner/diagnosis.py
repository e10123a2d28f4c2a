"""What an agent has found, how well it predicts, and why it may be failing."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from motorlearn.agents.dynamics.reward import endings, fit_reward, reward_variables
from motorlearn.agents.dynamics.rows import Rows, spread
from motorlearn.agents.dynamics.samples import Samples
from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.belief import Belief
from motorlearn.agents.learner.findings import notes, sensor_noise, structure
from motorlearn.agents.learner.motion_fit import Motion, among
from motorlearn.agents.learner.promises import Promise
from motorlearn.arrays import Array, Mask
from motorlearn.files import PathLike, atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from motorlearn.agents.learner.agent import Learner

AHEAD = 20  # steps
LEAST_ROWS = 20
_POOR_STEP, _POOR_PATH, _POOR_REWARD = 0.2, 0.3, 0.3  # relative errors that spoil plans


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Print it, or ``plot`` it. Errors are of a new fit, on the latest quarter of the steps.

    Attributes:
        structure: What each entry of the flat observation has been found, or told, to be.
        notes: What else it knows of the system.
        errors: For 1 step ahead and up to 20, the median error of each entry of the state that is
            predicted, as a share of how far that entry typically moves in as many steps.
        rewards: The rewards paid and those predicted, (2, steps), if the reward is learned.
        reward_spread: The standard deviation of all the rewards.
        set_aside: How many of the ``kept`` steps the motion was not fitted to, by the reason.
        promises: What each trial's first plan promised, and what the trial earned.
        cause: The likeliest cause of failure.
        delay, lag: The motors', in seconds if the speeds show the time step, or else in steps.
        speed_sensor: "exact", "differenced" or "none".
        sensor_noise: The standard deviation of each entry that is filtered, in its own units.
    """

    structure: list[str]
    notes: list[str]
    entries: list[int]
    errors: Array
    rewards: Array
    reward_spread: float
    kept: int
    set_aside: dict[str, int]
    promises: list[Promise]
    cause: str
    delay: float
    lag: float
    speed_sensor: str
    sensor_noise: dict[int, float]

    @property
    def one_step_error(self) -> float:
        """That of the worst entry."""
        return float(self.errors[0].max(initial=0))

    @property
    def twenty_step_error(self) -> float:
        """The same, or NaN if no held-out stretch is that long."""
        return float(self.errors[-1].max(initial=0)) if len(self.errors) == AHEAD else np.nan

    @property
    def reward_error(self) -> float:
        """The root mean square, as a share of the rewards' spread; NaN if the reward is known."""
        return _reward_error(self.rewards, self.reward_spread)

    def __str__(self) -> str:
        aside = ", ".join(
            f"{count:,} ({reason})" for reason, count in self.set_aside.items() if count
        )
        lines = [
            "Observation entries:",
            *(f"  {k}: {text}" for k, text in enumerate(self.structure)),
        ]
        lines += [*self.notes, f"Held-out error one step ahead: {self.one_step_error:.2%}."]
        if len(self.errors) > 1:
            lines.append(
                f"Held-out error {len(self.errors)} steps ahead: "
                f"{self.errors[-1].max(initial=0):.2%}."
            )
        if self.rewards.size:
            lines.append(f"Held-out error of the reward: {self.reward_error:.2%}.")
        lines.append(f"Steps set aside, of {self.kept:,} kept: {aside or 'none'}.")
        for trial, steps, promised, earned in self.promises[-3:]:
            lines.append(
                f"Trial {trial} promised {promised:.4g} over {steps} steps, and earned "
                f"{earned:.4g}."
            )
        return "\n".join([*lines, self.cause])

    def plot(self, path: PathLike | None = None) -> "Figure":
        """A figure of the errors, the rewards and the promises, which is saved if given a path."""
        import textwrap

        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        figure = Figure(figsize=(13, 4.6), layout="constrained")
        figure.suptitle(textwrap.fill(self.cause, 130), fontsize="medium")
        motion, reward, trials = figure.subplots(1, 3)
        for k, (entry, errors) in enumerate(zip(self.entries[:10], self.errors.T, strict=False)):
            unseen = (
                entry in self.entries[:k]
            )  # A speed that is not observed has its angle's entry.
            label = f"{entry}: {'its speed' if unseen else self.structure[entry].partition(',')[0]}"
            motion.semilogy(
                np.arange(1, len(errors) + 1), np.maximum(errors, 1e-9), ".-", label=label
            )
        motion.set(
            title="Motion, held out", xlabel="Steps ahead", ylabel="Error, as a share of the change"
        )
        reward.set(title="Reward, held out", xlabel="Paid", ylabel="Predicted")
        if self.rewards.size:
            reward.plot(*self.rewards, ".")
            reward.axline((self.rewards[0, 0],) * 2, slope=1, color="grey", linewidth=0.8)
        else:
            reward.text(0.5, 0.5, "The reward is known.", ha="center", transform=reward.transAxes)
        numbers, _, *sums = np.reshape(self.promises, (-1, 4)).T
        for label, values, style in zip(("Promised", "Earned"), sums, ("o--", "s-"), strict=True):
            trials.plot(numbers, values, style, label=label)
        trials.set_visible(bool(self.promises))
        trials.set(title="Each trial's first plan", xlabel="Trial", ylabel="Return over its steps")
        for axes in (motion, trials):
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            if axes.lines:
                axes.legend(fontsize="small")
        if path is not None:
            with atomic_path(path) as scratch:
                figure.savefig(scratch)
        return figure


def diagnose(agent: "Learner") -> Diagnosis:
    """Fit the agent's models to its older steps, and try them on the rest. It changes nothing."""
    belief, rows = agent.belief, agent.labelled_rows
    if belief is None or belief.motion is None or rows.size < LEAST_ROWS:
        raise ValueError(
            f"A diagnosis needs {LEAST_ROWS} steps, and the agent has {rows.size}: let it learn "
            "first."
        )
    space, aside = belief.space, belief.motion.aside
    sound = ~among(rows.names, aside["glitch"])
    # After a change of the machine, the quarter is of the steps since.
    older = np.cumsum(current := agent.fitter.current(rows)) <= 0.75 * current.sum()
    motion = agent.fitter.fit(rows.take(sound & older), space, belief.hypothesis, None, tune=True)
    table = _errors_ahead(
        motion, rows, ~older & ~among(rows.names, np.concatenate([*aside.values()]))
    )

    paid, rewards = sound & np.isfinite(rows.rewards), np.empty((2, 0))
    if not (agent.task or agent.given) and (paid & older).any() and (paid & ~older).any():
        model, unseen = fit_reward(space, rows.take(paid & older), None), rows.take(paid & ~older)
        predicted = model.predict(reward_variables(space, unseen), *endings(space, unseen))
        rewards = np.array([unseen.rewards, predicted])
    counts = {reason: len(each) for reason, each in aside.items()}
    rough = (sum(counts.values()) - np.sum(~current)) / max(current.sum(), 1)
    entries = space.entries[: space.moving].tolist()
    size = float(spread(rows.rewards[paid, None])[0]) if paid.any() else 1.0
    cause = _cause(agent, belief, table, _reward_error(rewards, size), rough)
    return Diagnosis(
        structure(space),
        notes(belief, agent.trust, agent.fitter.since),
        entries,
        table,
        rewards,
        size,
        rows.size,
        counts,
        agent.promises,
        cause,
        *space.hardware.actuator,
        space.hardware.speed_sensor,
        sensor_noise(belief),
    )


def _errors_ahead(motion: Motion, rows: Rows, tried: Mask) -> Array:
    """``Diagnosis.errors``, on these of the rows."""
    space, errors = motion.space, []
    samples = Samples.of(space, rows)
    samples = samples.take(tried[samples.rows])
    # Against the motion of all its steps, as it may since have learned to keep still.
    least = 0.1 * _usual_change(space, rows)
    for ahead in range(1, AHEAD + 1):
        if not len(runs := rows.take(samples.rows).windows(ahead)[:: 1 + samples.size // 200]):
            break
        starts, changes = (
            samples.states[runs[:, 0]],
            (samples.after - samples.states)[runs].sum(axis=1),
        )
        with np.errstate(all="ignore"):
            ends = motion.mechanism().simulate(starts, samples.controls[runs])[:, -1]
            missed = np.nan_to_num(np.abs(ends - starts - changes), nan=1e9, posinf=1e9)
        errors.append(
            np.median(missed, axis=0) / np.maximum(np.median(np.abs(changes), axis=0), least)
        )
    return np.reshape(errors or [np.nan] * space.moving, (-1, space.moving))


def _usual_change(space: StateSpace, rows: Rows) -> Array:
    states, _, after = space.transitions(rows)
    return spread((after - states)[:, : space.moving])


def _reward_error(rewards: Array, size: float) -> float:
    if not rewards.size:
        return np.nan
    return float(np.sqrt(np.mean((rewards[0] - rewards[1]) ** 2)) / size)


def _cause(
    agent: "Learner", belief: Belief, errors: Array, reward_error: float, aside: float
) -> str:
    """The first link in the chain, from data to plans, that looks broken."""
    space, reward, last = (
        belief.space,
        belief.reward,
        agent.promises[-1] if agent.promises else None,
    )
    worst = [space.entries[int(row.argmax())] if len(row) else 0 for row in np.nan_to_num(errors)]
    unexplained = reward_error > _POOR_REWARD
    if agent.objective.flat and not unexplained:
        return (
            "No state has yet paid more than another, so it is still exploring: let it run "
            "longer, or give the reward."
        )
    if agent.trust < 0.5:
        return (
            "Its model has yet to earn its trust, so it holds back: let it run longer, "
            "or widen the limits if noise or pushes are large beside them."
        )
    if aside > 0.3:
        return (
            f"{aside:.0%} of its steps hit stops or are outliers, so the task may rest on "
            "contact, which a smooth model leaves out: try contact=True."
        )
    if errors[0].max(initial=0) > _POOR_STEP and belief.motion:
        rows = agent.rows
        fitted = np.quantile(np.abs(belief.motion.errors(rows)), 0.75, axis=0)
        if (fitted < 0.05 * _POOR_STEP * _usual_change(space, rows)).all():
            return (
                "Its latest steps went where it had no data, so its model is still changing: let "
                "it run longer."
            )
        return (
            f"It cannot predict entry {worst[0]} one step ahead, so observations may be very noisy "
            "or missing part of the state, or the data too few."
        )
    if (
        reward
        and reward.deadline
        and not reward.deadline.exact
        and agent.trials < 4 * (space.moving + agent.actions.size)
    ):
        return (
            "What the last step pays is seen only once a trial, and is not yet pinned down: let "
            "it run longer, or give the reward."
        )
    if unexplained and not (reward and reward.region):
        return (
            "It predicts the reward poorly, which may depend on something that is not observed: "
            "give the reward."
        )
    if errors[-1].max(initial=0) > _POOR_PATH and not space.leaps:
        return (
            f"Its predictions of entry {worst[-1]} drift within {len(errors)} steps, so long "
            "plans rest on feedback: let it run longer."
        )
    planning = agent.planning
    if last and last.promised - last.earned > 0.3 * max(
        abs(last.promised), last.steps * planning.stake
    ):
        return (
            "Its last plan promised far more than it earned, so plans go where it has few data, "
            "or exploration upset it: let it run longer."
        )
    return (
        "Its models predict well, so if the return is low the search is the likeliest cause: "
        "raise horizon or restarts."
    )
