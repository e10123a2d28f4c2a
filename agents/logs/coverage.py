"""Whether a state is like those in the logs. ``hyperbf`` and ``lwr`` know nothing of any other."""

import numpy as np
from scipy.spatial import KDTree

from motorlearn.agents.logs.samples import held_out
from motorlearn.agents.planning.dynamics import encode
from motorlearn.arrays import Array, Mask

USUAL = 0.9  # of the held-out states, which the model was judged on, count as near its logs


class OutsideLogsWarning(UserWarning):
    """A model that holds only near its logs was asked about states far from them."""


class Coverage:
    """The states that are no further from these ones than their own held-out parts were."""

    def __init__(self, states: Array) -> None:
        self._joints = states.shape[1] // 2
        # A radian counts as much as a usual speed.
        self._scale = np.append(
            np.ones(self._joints), states[:, self._joints :].std(axis=0) + 1e-12
        )
        points, unseen = self._points(states), held_out(np.arange(len(states)), len(states))
        self._radius = np.quantile(KDTree(points[~unseen]).query(points[unseen])[0], USUAL)
        self._tree = KDTree(points)

    def outside(self, states: Array) -> Mask:
        rows = np.nan_to_num(states, posinf=1e9).reshape(-1, states.shape[-1])
        distances = self._tree.query(self._points(rows), distance_upper_bound=self._radius)[0]
        return np.asarray(np.isinf(distances).reshape(states.shape[:-1]))

    def _points(self, states: Array) -> Array:
        return encode(states / self._scale, self._joints)
