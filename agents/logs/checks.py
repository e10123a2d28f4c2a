"""Refusing logs that cannot support a model, and a model that does not predict."""

import numpy as np

from motorlearn.agents.logs.cleaning import Motion
from motorlearn.agents.logs.reading import Columns
from motorlearn.arrays import Array

LEAST_STEPS = 30
MOST_ERROR = 0.5  # as a share of constant speed's


def check_enough(motions: list[Motion], columns: Columns) -> None:
    if (steps := sum(len(motion.torques) for motion in motions)) < LEAST_STEPS:
        raise ValueError(
            f"The logs give {steps} steps of dt, away from their ends and gaps, and a fit needs "
            f"{LEAST_STEPS}. Record longer runs."
        )
    for joint, name in enumerate(columns.angles):
        if max(np.ptp(motion.states[:, joint]) for motion in motions) < 1e-6:
            raise ValueError(f"The angle {name!r} never changes, so leave that joint out.")
    for motor, name in enumerate(columns.torques):
        if not any(motion.torques[:, motor].any() for motion in motions):
            raise ValueError(
                f"The torque {name!r} is always 0, so its effect cannot be learned. Give a passive "
                "joint's torque as '-'."
            )


def check_determined(doubt: Array, columns: Columns, max_doubt: float) -> None:
    """``doubt`` is the standard error of each torque's effect, as a share of it."""
    if not doubt[worst := doubt.argmax()] <= max_doubt:
        raise ValueError(
            f"The logs do not show what the torque {columns.torques[worst]!r} does: its effect is "
            f"uncertain by {doubt[worst]:.0%}, so a model could be far off beside these runs. "
            "Record more, with torques that vary briskly and do not just follow the motion, "
            "or accept that risk with a larger max_doubt (--max-doubt)."
        )


def check_predicts(name: str, errors: Array, coasting: Array, held_out: bool) -> None:
    """Set a model's errors of angle, (windows, joints), against those of constant speed."""
    misses, sizes = (np.abs(x).max(axis=1) + 1e-12 for x in (errors, coasting))
    share = np.quantile(misses / sizes, 0.5, weights=sizes, method="inverted_cdf")
    if np.mean(misses < np.pi) < 0.9:
        fault = "diverges"
    elif share > MOST_ERROR:
        fault = "does little better than constant speed"
    else:
        return
    if held_out:
        raise ValueError(
            f"The {name} model {fault} on parts of the logs that are held out from it. Record runs "
            "that cover more, or fit lagrangian, which needs far less."
        )
    raise ValueError(
        f"The {name} model {fault} on the logs that it was fitted to. Check the columns, their "
        "order and their units, or try a smaller dt or another model."
    )
