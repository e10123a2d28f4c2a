"""What an agent has found about its environment, in words."""

import numpy as np

from motorlearn.agents.dynamics.space import StateSpace
from motorlearn.agents.learner.belief import Belief


def structure(space: StateSpace) -> list[str]:
    texts, entries = ["unused"] * space.size, space.entries.tolist()
    for k, entry in enumerate(entries):
        if not space.observed[k]:
            continue
        if k < space.angles:
            texts[entry] = "angle that wraps" if space.wraps[k] else "angle"
        elif k < space.positions.stop:
            texts[entry] = "position, sliding as far as it has seen"
        elif k < space.speeds.stop:
            texts[entry] = f"speed of entry {entries[k - space.joints]}"
        else:
            texts[entry] = (
                "state with no speed" if k < space.moving else f"previous action {k - space.moving}"
            )
    for cosine, sine in space.pairs.tolist():
        texts[cosine], texts[sine] = (
            f"angle, as a cosine and sine with entry {sine}",
            f"the same angle as entry {cosine}",
        )
    for parent, child in zip(
        *np.nonzero(space.mixing - np.diag(space.mixing.diagonal())), strict=True
    ):
        texts[entries[child]] += f", whose joint turns from entry {entries[parent]}"
    for group, text in (
        (space.goals, "goal, or other constant of an episode"),
        (space.derived, "derived from the state"),
    ):
        for entry in group.tolist():
            texts[entry] = text
    if space.clock:
        texts[space.clock.entry] = "clock"
    return texts


def notes(belief: Belief, trust: float, changed: tuple[int, int] | None) -> list[str]:
    space, reward, notes = belief.space, belief.reward, []
    if space.joints:
        method = (
            f"{space.euler} {'semi-implicit ' * space.implicit}Euler substeps"
            if space.euler
            else "RK4"
        )
        notes.append(f"A step lasts {space.dt:.4g}, integrated by {method}.")
    if space.growth:
        notes.append(f"It moves in leaps, each of which multiplies errors by {space.growth:.2g}.")
    notes += _hardware_notes(belief)
    if changed:
        notes.append(f"The machine changed in trial {changed[0]}, at step {changed[1] + 1}.")
    if trust < 1:
        notes.append(f"Its trust in the model is {trust:.2f} of 1.")
    if space.deadline:
        notes.append(f"There is a deadline after {space.deadline} steps.")
    for side, k in zip(*np.nonzero(np.isfinite(belief.stops)), strict=True):
        place = belief.stops[side, k] / space.mixing[k, k] + space.offset[k]
        notes.append(f"Entry {space.entries[k]} meets an end stop at {place:.3g}.")
    if belief.hypothesis.goal_matters:
        notes.append("The goals or the clock affect the motion.")
    if belief.termination:
        notes.append("Episodes can terminate early.")
    if reward and reward.region:
        notes.append(f"The reward is sparse: {reward.jump:.3g} more in one region.")
    elif reward and len(reward.smooth.terms.directions):
        kind = "an exact formula" if reward.smooth.exact else "approximated"
        notes.append(f"The reward{'’s logarithm' * reward.smooth.logarithmic} is {kind}.")
    return notes


def sensor_noise(belief: Belief) -> dict[int, float]:
    """The standard deviation of each entry that is filtered. A pair's is its angle's."""
    if belief.noise is None:
        return {}
    space = belief.space
    read = np.arange(space.moving)[slice(None) if space.hardware.senses_speeds else space.positions]
    sizes = belief.noise.sensor[read] / np.abs(space.mixing.diagonal()[read])
    return dict(zip(space.entries[read].tolist(), sizes.tolist(), strict=True))


def _hardware_notes(belief: Belief) -> list[str]:
    space, notes = belief.space, []
    actuator, sensor = space.hardware.actuator, space.hardware.speed_sensor
    if actuator.total:
        notes.append(
            f"The motors have a delay of {actuator.delay:.3g} and a lag of {actuator.lag:.3g}: "
            f"{actuator.total / space.dt:.2f} steps in all."
        )
    if sensor != "exact":
        found = "are not observed" if sensor == "none" else "are differences of the positions"
        notes.append(f"The speeds {found}, so it estimates them.")
    if sizes := sensor_noise(belief):
        each = ", ".join(f"{size:.2g} (entry {entry})" for entry, size in sizes.items())
        notes.append(f"It filters out sensor noise of about {each}.")
    if belief.trips is not None:
        for k in np.flatnonzero(np.isfinite(belief.trips).any(axis=0)):
            name = "speed" if k >= space.joints else "angle"
            notes.append(
                f"To avoid a stop, it keeps joint {k % space.joints + 1}'s {name} from "
                f"{belief.trips[0, k]:.3g} to {belief.trips[1, k]:.3g}."
            )
    return notes
