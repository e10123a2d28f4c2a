"""From format 1's plain data for rigid links to ``RigidBody``'s, which predicts the same."""

import numpy as np

from motorlearn.arrays import Data


def upgrade_rigid_body(data: Data, driven: tuple[int, ...]) -> Data:
    """The ``regressor`` of a lagrangian agent or fitted model. A network's data pass unchanged."""
    if "terms" not in data:
        return {"links": _chain(data, driven), "network": None}
    series = {key: data[key] for key in ("terms", "weights", "covariance", "least_inertia")}
    return {"links": {"kind": "series", **series}, "network": data["residual"]}


def _chain(data: Data, driven: tuple[int, ...]) -> Data:
    """A link was its axis, position, mass, first moment, inertia tensor, rotor and frictions.

    The first link's position was the direction of up. No covariance was kept.
    """
    links = data["links"].copy()
    joints = len(links)
    up = 9.81 * links[0, 3:6] / np.linalg.norm(links[0, 3:6])
    links[0, 3:6] = 0
    mass, x, y, z, xx, yy, zz, xy, xz, yz = links[:, 6:16].T
    half = (xx + yy + zz) / 2  # The second moment is ½·trace(I) − I.
    links[:, 6:16] = np.column_stack(
        [half - xx, -xy, half - yy, -xz, -yz, half - zz, x, y, z, mass]
    )
    numbers = np.concatenate([up, links.ravel(), np.eye(joints)[:, list(driven)].ravel()])
    return {
        "kind": "chain",
        "order": np.arange(joints),
        "numbers": numbers,
        "fixed": np.array([[joint, 0.1, 1.0, 0.0] for joint in range(joints)]),
        "least_inertia": data["least_inertia"],
        "units": np.ones(len(numbers)),
        "covariance": None,
        "roots": None,
        "search": (0, 0, np.inf, 0.0),
    }
