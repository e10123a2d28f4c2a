"""A k-d tree that takes and drops single rows, laid out as ``local_kernel`` searches it."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from motorlearn.agents.models.local_kernel import AXIS, BOX, CUT, LEAF, LEFT, RIGHT, ROOT, search
from motorlearn.arrays import Array, Indices


class Tree:
    """Records of (inputs, outputs, precision, serial number), each known by its slot.

    A new record goes down to its leaf, which splits when it is full; the rest stays as it is.

    Attributes:
        metric: The weight of each input's squared difference, which decides where to cut.
        size: How many slots are in use.
    """

    size: int
    _end: int  # of the part of the store that is in use
    _store: Array
    _places: Indices  # where each slot's record starts

    def __init__(self, records: Array, metric: Array) -> None:
        self.metric = metric
        self._inputs, self._fields = len(metric), records.shape[1]
        self._plant(records)

    @property
    def vector(self) -> Array:
        """The tree, as the kernel reads it."""
        return self._store[: self._end]

    def records(self, slots: Indices | int) -> Array:
        """The records in these slots."""
        places: Indices = self._places[slots, None] + LEAF * np.arange(self._fields)
        return self._store[places]

    def put(self, slot: int, record: Array) -> None:
        """Store a record in the next free slot, or in place of another."""
        if slot < self.size:
            self._store[self._places[slot] + LEAF * (self._fields - 1)] = -1
        else:
            self._places, self.size = grown(self._places, slot + 1), slot + 1
        store, d, z = self._store, self._inputs, record[: self._inputs]
        path = [ROOT]
        while store[(node := path[-1]) + LEFT]:
            above = d > 0 and z[int(store[node + AXIS])] > store[node + CUT]
            path.append(int(store[node + (RIGHT if above else LEFT)]))
        low = np.add.outer(path, BOX + np.arange(d))
        store[low], store[low + d] = np.minimum(store[low], z), np.maximum(store[low + d], z)

        leaf = int(store[node + RIGHT])
        rows = store[leaf : leaf + LEAF * (self._fields + 1)].reshape(-1, LEAF).T
        if rows[lane := int(rows[:, -2].argmin()), -2] < 0:
            rows[lane, :-1], rows[lane, -1], self._places[slot] = record, slot, leaf + lane
            return
        self._build(node, np.vstack([rows, np.append(record, slot)]), len(path))
        # Rows that arrive in order grow one long branch, and a drifting stream leaves empty leaves.
        sparse = self._end > 16 * (self.size + LEAF) * (self._fields + 1)
        if sparse or len(path) > 24 + math.isqrt(self.size):
            self._plant(self.records(np.arange(self.size)))

    def without(self, slots: Indices) -> "Tree":
        """A copy in which searches pass over these slots."""
        tree = copy.copy(self)
        tree._store = self.vector.copy()
        tree._store[self._places[slots] + LEAF * (self._fields - 1)] = -1
        return tree

    def nearest(self, z: Array, metric: Array, other_than: float = -1.0) -> tuple[float, int]:
        """The squared distance and slot of the nearest record, but for one serial number."""
        distance, place = np.empty(1), np.empty(1, np.int64)
        serial = self._fields - 1
        if not search(self._store, metric, z, serial, (other_than, other_than), distance, place):
            return math.inf, -1
        return float(distance[0]), int(self._store[place[0] + LEAF * self._fields])

    def _plant(self, records: Array) -> None:
        self.size, self._end = len(records), ROOT
        self._store, self._places = np.zeros(records.size * 2), np.zeros(self.size, np.int64)
        root = self._claim(BOX + 2 * self._inputs)
        self._build(root, np.column_stack([records, np.arange(self.size)]), 1)

    def _claim(self, length: int) -> int:
        self._end += length
        self._store = grown(self._store, self._end)
        return self._end - length

    def _build(self, node: int, rows: Array, depth: int) -> None:
        """Make ``node`` the top of a balanced tree of ``rows``: records, each with its slot."""
        d, count = self._inputs, len(rows)
        low, high = rows[:, :d].min(axis=0), rows[:, :d].max(axis=0)
        self._store[node + BOX : node + BOX + 2 * d] = np.concatenate([low, high])
        if count <= LEAF:
            leaf = self._claim(LEAF * rows.shape[1])
            block = self._store[leaf : self._end].reshape(-1, LEAF).T
            block[:count], block[count:] = rows, -1
            self._places[rows[:, -1].astype(np.int64)] = leaf + np.arange(count)
            self._store[node : node + BOX] = 0, leaf, 0, 0
            self._store[0] = max(self._store[0], depth)
            return
        axis = int(np.argmax(self.metric * (high - low) ** 2)) if d else 0
        leaves = -(-count // LEAF)
        middle = count * (leaves // 2) // leaves  # so that leaves come out nearly full
        rows = rows[np.argpartition(rows[:, axis], middle)]
        left, right = self._claim(BOX + 2 * d), self._claim(BOX + 2 * d)
        self._store[node : node + BOX] = left, right, axis, rows[middle, axis]
        self._build(left, rows[:middle], depth + 1)
        self._build(right, rows[middle:], depth + 1)


def grown(array: NDArray[Any], length: int) -> NDArray[Any]:
    """``array``, or a copy with room to spare if it is shorter than ``length``."""
    if len(array) >= length:
        return array
    larger = np.zeros_like(array, shape=(2 * length, *array.shape[1:]))
    larger[: len(array)] = array
    return larger
