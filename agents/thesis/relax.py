"""``motorlearn.relax``: the course in time of a network on a user's own dynamics."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from motorlearn.agents.planning.catalogue import make_planner
from motorlearn.agents.planning.dynamics import Dynamics
from motorlearn.agents.planning.problem import Plan
from motorlearn.agents.planning.standalone import StepFunction, pose
from motorlearn.agents.thesis.networks import Network, Relaxation
from motorlearn.kernel import one_thread
from motorlearn.objective import Objective


def relax(
    dynamics: StepFunction | Dynamics,
    objective: Objective,
    start: ArrayLike,
    guess: ArrayLike | Plan,
    *,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    network: str = "augmented_lagrange",
    vectorized: bool = False,
    duration: float = np.inf,
    resolution: float = 0.1,
    **options: Any,
) -> Relaxation:
    """Watch an optimal-control network settle. See :func:`plan` and ``Network.relax``."""
    planner = make_planner(network, **options)
    if not isinstance(planner, Network):
        raise ValueError(f"Only a network can relax, and the {network} planner is not one.")
    posed = pose(dynamics, objective, start, guess, lower, upper, vectorized)
    with one_thread():
        return planner.relax(*posed, duration, resolution)
