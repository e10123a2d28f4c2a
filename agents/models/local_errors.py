"""A local model's errors at its own rows, from which outliers are found.

Records are as the tree holds them: inputs, outputs less the trend, precision and serial number.
"""

import numpy as np
from scipy.spatial import KDTree

from motorlearn.agents.models.local_kernel import query_rows
from motorlearn.agents.models.local_tree import Tree
from motorlearn.agents.models.local_tuning import LocalModel
from motorlearn.arrays import Array, Indices


def held_out(
    model: LocalModel, tree: Tree, serials: Array, records: Array, wanted: Indices, without: Indices
) -> tuple[Array, Array]:
    """``outliers.HeldOut`` for ``records``, given the serial number in each of the tree's slots."""
    if len(without):
        tree = tree.without(np.flatnonzero(np.isin(serials, records[without, -1])))
    records, d = records[wanted], model.inputs
    Z, targets = np.ascontiguousarray(records[:, :d]), records[:, d:-2]
    values, unwanted = np.empty(targets.shape), np.empty((*targets.shape, 0))
    own = np.repeat(records[:, -1:], 2, axis=1)
    variances = query_rows(model.vector, tree.vector, Z, own, values, unwanted, unwanted, unwanted)
    deviations = np.sqrt(variances + np.exp(model.logs[-1]) / records[:, -2])
    return targets + model.trend[:, 0] + Z @ model.trend[:, 1:].T - values, deviations[:, None]


def rough_errors(records: Array, metric: Array) -> Array:
    """The residuals of planes through blocks of nearby rows, far cheaper than a query for each."""
    count, d = len(records), len(metric)
    places, size = records[:, :d] * np.sqrt(metric), min(max(4 * d, 32), count)
    order = KDTree(places, size, balanced_tree=False).indices if d else np.arange(count)
    starts = np.minimum(np.arange(0, count, size), count - size)
    blocks = order[starts[:, None] + np.arange(size)]
    A, B = (part - part.mean(axis=1)[:, None] for part in (places[blocks], records[blocks, d:-2]))
    gram = A.mT @ A
    gram += (1e-3 * np.trace(gram, axis1=1, axis2=2) + 1e-100)[:, None, None] * np.eye(d)
    errors = np.empty((count, B.shape[2]))
    errors[blocks] = B - A @ np.linalg.solve(gram, A.mT @ B)
    return errors * np.sqrt(records[:, -2:-1])
