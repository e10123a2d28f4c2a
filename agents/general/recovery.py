"""How hard it is to get back to safety, for plans too short to show it.

Open-loop plans of discrete actions cannot look far ahead on an unstable system, so a slow drift
towards failure costs them nothing. A regulator's cost-to-go prices that drift at the plan's end.
"""

from typing import NamedTuple, Self

import numpy as np

from motorlearn.agents.general.layout import TURN
from motorlearn.agents.general.model import WorldModel
from motorlearn.agents.planning.lqr import Expansion, sweep
from motorlearn.arrays import Array


class Recovery(NamedTuple):
    """The quadratic cost-to-go, over ``steps``, of a regulator that may mix the choices."""

    home: Array
    angles: int
    hessian: Array
    steps: int

    @classmethod
    def of(cls, model: WorldModel, steps: int) -> Self | None:
        """The regulator about the model's haven, if it has one and the actions are discrete."""
        choices, summary, home = model.controls.choices, model.summary, model.summary.haven
        if choices is None or home is None:
            return None
        m, n = len(choices), len(home)
        # The model has seen only the choices themselves, so a mixture is their weighted mean.
        by_state = model.dynamics.linearise(np.tile(home, (m, 1)), choices)[:, :, :n].mean(axis=0)
        reached = model.dynamics.simulate(home, choices[:, None])[:, 1]
        jacobian = np.hstack([by_state, (reached - reached.mean(axis=0)).T])
        weights = np.concatenate([np.zeros(n), np.ones(m), summary.moving / summary.scale**2 / n])
        room = np.full((steps, m), np.inf)
        jacobians, hessians = (np.tile(x, (steps, 1, 1)) for x in (jacobian, np.diag(weights)))
        gradients = np.zeros((steps, len(weights)))
        hessian = sweep(Expansion(jacobians, gradients, hessians, -room, room)).value_hessians[0]
        return cls(home, model.layout.angles, np.nan_to_num(hessian, posinf=0, neginf=0), steps)

    def strays(self, states: Array) -> Array:
        """The squared deviations to come from each state, tempered as a single step's are."""
        offsets = states - self.home
        offsets[:, : self.angles] -= TURN * np.round(offsets[:, : self.angles] / TURN)
        squares = np.einsum("ij,ij->i", offsets @ self.hessian, offsets)
        strays: Array = self.steps * np.log1p(np.maximum(squares, 0) / self.steps)
        return strays
