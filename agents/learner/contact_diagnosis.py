"""The diagnosis of an agent that has turned to networks."""

from typing import TYPE_CHECKING

import numpy as np

from motorlearn.agents.dynamics.network_motion import BATCH, NetworkMotion
from motorlearn.agents.dynamics.network_outcome import NetworkOutcome
from motorlearn.agents.dynamics.replay import Batch, Pool
from motorlearn.agents.dynamics.rows import Rows, spread
from motorlearn.agents.learner.contact_contest import fitted_network
from motorlearn.agents.learner.diagnosis import AHEAD, Diagnosis
from motorlearn.agents.learner.value_learner import GUIDED, ValueLearner
from motorlearn.arrays import Array

if TYPE_CHECKING:
    from motorlearn.agents.learner.contact_agent import ContactLearner

_UPDATES = 3000
_POOR_DRIFT = 0.3


def diagnose_contact(agent: "ContactLearner") -> Diagnosis:
    """Fit new networks to the older steps, and try them on the rest. It changes nothing."""
    rows, networks = agent.labelled_rows, agent.networks
    if networks is None:
        raise ValueError(
            f"After {rows.size} steps the agent is still acting at random, and has no model to "
            "diagnose: let it learn first."
        )
    rng, split = np.random.default_rng(agent.seed), 3 * rows.size // 4
    older, newer = rows.take(slice(split)), rows.take(slice(split, None))
    motion = fitted_network(older, min(_UPDATES, 3 * older.size), rng)
    moves = (rows.after != rows.before).mean(axis=0) > 0.05
    paid = rows.rewards[np.isfinite(rows.rewards)]
    return Diagnosis(
        structure=[
            "state" if each else "goal, or other entry that seldom changes" for each in moves
        ],
        notes=_notes(networks),
        entries=np.flatnonzero(moves).tolist(),
        errors=_errors_ahead(motion, newer, spread(rows.after - rows.before))[:, moves],
        rewards=_rewards(motion, older, newer.take(np.isfinite(newer.rewards)), rng),
        reward_spread=float(spread(paid[:, None])[0]) if len(paid) else 1.0,
        kept=rows.size,
        set_aside={},
        promises=[],
        cause=_cause(networks),
        delay=0.0,
        lag=0.0,
        speed_sensor="exact",
        sensor_noise={},
    )


def _errors_ahead(motion: NetworkMotion, rows: Rows, usual_change: Array) -> Array:
    errors = []
    for ahead in range(1, AHEAD + 1):
        if not len(runs := rows.windows(ahead)[:: 1 + rows.size // 200]):
            break
        starts, ends = rows.before[runs[:, 0]], rows.after[runs[:, -1]]
        predicted = starts
        for column in runs.T:
            predicted = motion.predict(predicted, rows.actions[column])
        moved = np.maximum(np.median(np.abs(ends - starts), axis=0), 0.1 * usual_change)
        errors.append(np.median(np.abs(predicted - ends), axis=0) / moved)
    return np.array(errors)


def _rewards(motion: NetworkMotion, older: Rows, newer: Rows, rng: np.random.Generator) -> Array:
    """The rewards of the newer rows, and those that a fit to the older ones predicts."""
    if not newer.size:
        return np.empty((2, 0))
    outcome = NetworkOutcome(motion.size, older.actions.shape[1], rng)
    outcome.see(older)
    for _ in range(_UPDATES // 20):
        pool = Pool.of(older, motion.standardised, rng)
        for _ in range(10):
            outcome.update(pool.draw(BATCH, rng))
    predicted = outcome.rewards(outcome.predict(Batch.of(newer, motion.standardised).steps))
    return np.array([newer.rewards, predicted])


def _notes(networks: ValueLearner) -> list[str]:
    notes = [
        "It learns networks for the motion, a value and a policy, as on tasks with contact.",
        f"It plans {networks.actor_critic.horizon} steps ahead, and its value sees further.",
    ]
    return notes + ["Episodes can terminate early."] * networks.outcome.terminates


def _cause(networks: ValueLearner) -> str:
    if networks.outcome.flat:
        return (
            "No step has yet paid more than another, so it is still exploring: let it run longer."
        )
    if networks.steps < GUIDED:
        return (
            f"Networks need thousands of steps, and its bonuses last for {GUIDED:,}: let it run "
            "longer. If the system has no contact, pass contact=False."
        )
    if networks.motion.drift > _POOR_DRIFT:
        return (
            "Its model errs on new steps, so observations may be noisy or missing part of the "
            "state, or the data too few."
        )
    return (
        "Its model serves for short plans, so if the return is low the policy has likely settled "
        "on a poor way of moving: try other seeds."
    )
