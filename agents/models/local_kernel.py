"""The compiled query of local regression: find the neighbours, then fit a polynomial to them.

A polynomial of degree n misses a smooth function by about distance^(n+1). So a neighbour at the
squared distance u counts as a measurement of variance noise + u^(n+1), under a window that falls
to zero at the first point left out. The coefficients have Gaussian priors about a global linear
trend, which therefore answers in whichever directions the neighbours do not.

A tree is one vector: its depth, then nodes and leaves, which refer to each other by offset. A node
is the fields below, then the low and high corners of its box. A leaf holds ``LEAF`` rows, field by
field: inputs, outputs less the trend, precision, serial number. An empty row has the serial -1.
"""

import numpy as np

from motorlearn.agents.models.scaling import FARTHEST
from motorlearn.arrays import Array, Indices
from motorlearn.kernel import FAST_MATH, jit

LEAF = 32
ROOT = 1
LEFT, RIGHT, AXIS, CUT, BOX = range(5)  # A leaf's node has LEFT = 0, and its rows at RIGHT.

# A model is one vector: these fields, then the metric (inputs), the prior precisions (terms), the
# two factors of each quadratic term, and the trend's intercept and slopes for each output.
INPUTS, OUTPUTS, DEGREE, TERMS, NEIGHBOURS, NOISE, METRIC = range(7)

_TIE = 1 + 1e-9  # Widens the window, so that neighbours tied at its edge share the weight.
_TOUCHING, _REMOTE = 1e-24, 1e12  # Squared distances beyond which rounding makes or breaks ties
_TUNING_TIES = 512  # Tuning makes thousands of queries, so it takes about this many tied rows.
_JITTER = 1e-13


@jit(forceinline=True, _nrt=False)
def _farther(u: float, place: int, other_u: float, other: int, serials: Array) -> bool:
    return bool(serials[place] > serials[other]) if u == other_u else u > other_u


@jit(_nrt=False)
def _sink(u: float, place: int, heap: Array, places: Indices, size: int, serials: Array) -> None:
    """Put a row in place of the top of a heap of distances, which has the farthest on top."""
    at = 0
    while 2 * at + 1 < size:
        left, right = 2 * at + 1, min(2 * at + 2, size - 1)
        child = left + _farther(heap[right], places[right], heap[left], places[left], serials)
        if _farther(u, place, heap[child], places[child], serials):
            break
        heap[at], places[at], at = heap[child], places[child], child
    heap[at], places[at] = u, place


@jit(fastmath=FAST_MATH)
def search(
    tree: Array,
    metric: Array,
    z: Array,
    serial: int,
    skip: tuple[float, float],
    distances: Array,
    places: Indices,
) -> int:
    """Fill in the nearest rows' squared distances and offsets in order, and return how many.

    ``serial`` is the field of serial numbers. Rows with one within ``skip`` are passed over,
    and the older wins a tie, so the answer does not depend on the shape of the tree.
    """
    d, k, found, worst = len(metric), len(places), 0, np.inf
    work = np.empty(LEAF + 2 * int(tree[0]) + 4)
    lanes, stack, serials = work[:LEAF], work[LEAF:], tree[serial * LEAF :]
    for i in range(k):
        distances[i], places[i] = np.inf, 0
    stack[0], stack[1], top = ROOT, 0.0, 2
    while top:
        top -= 2
        node = int(stack[top])
        if stack[top + 1] > worst:
            continue
        if tree[node + LEFT]:
            for side in range(2):
                child = int(tree[node + side])
                box, gap = tree[child + BOX : child + BOX + 2 * d], 0.0
                for j in range(d):
                    outside = max(box[j] - z[j], z[j] - box[d + j], 0.0)
                    gap += metric[j] * outside * outside
                stack[top], stack[top + 1] = child, gap / _TIE
                top += 2
            if stack[top - 3] < stack[top - 1]:  # The nearer child goes first.
                stack[top - 4], stack[top - 2] = stack[top - 2], stack[top - 4]
                stack[top - 3], stack[top - 1] = stack[top - 1], stack[top - 3]
            continue
        leaf = int(tree[node + RIGHT])
        for i in range(LEAF):
            lanes[i] = 0.0
        for j in range(d):
            column, weight, centre = tree[leaf + j * LEAF : leaf + (j + 1) * LEAF], metric[j], z[j]
            for i in range(LEAF):
                offset = column[i] - centre
                lanes[i] += weight * (offset * offset)
        for i in range(LEAF):
            u = lanes[i]
            if not u <= worst:
                continue
            number = serials[leaf + i]
            if number < 0 or skip[0] <= number <= skip[1]:
                continue
            if _farther(worst, places[0], u, leaf + i, serials):
                _sink(u, leaf + i, distances, places, k, serials)
                found, worst = min(found + 1, k), distances[0]
    for size in range(k - 1, 0, -1):  # Sort the heap.
        u, place = distances[size], places[size]
        distances[size], places[size] = distances[0], places[0]
        _sink(u, place, distances, places, size, serials)
    return found


@jit(fastmath=FAST_MATH)
def _solve(gram: Array, sides: Array) -> None:
    """Solve for each row of ``sides`` in place, by Cholesky's method on the lower triangle."""
    p = len(gram)
    for j in range(p):
        floor = _JITTER * gram[j, j]
        for i in range(j, p):
            total = gram[i, j]
            for c in range(j):
                total -= gram[i, c] * gram[j, c]
            # The diagonal holds reciprocals.
            gram[i, j] = 1 / np.sqrt(max(total, floor)) if i == j else total * gram[j, j]
    for j in range(p):
        for o in range(len(sides)):
            total = sides[o, j]
            for c in range(j):
                total -= gram[j, c] * sides[o, c]
            sides[o, j] = total * gram[j, j]
    for j in range(p - 1, -1, -1):
        for o in range(len(sides)):
            solved = sides[o, j] * gram[j, j]
            sides[o, j] = solved
            for c in range(j):
                sides[o, c] -= gram[j, c] * solved


@jit(fastmath=FAST_MATH)
def query(
    model: Array,
    tree: Array,
    z: Array,
    skip: tuple[float, float],
    value: Array,
    slopes: Array,
    tuning: Array,
    polynomial: Array,
) -> float:
    """Predict at ``z``, and return the variance of the local intercept, in the weights' units.

    Unless empty, ``slopes`` (outputs, inputs) gets the derivatives by ``z``, and ``tuning``
    (outputs, inputs + terms + 1) those by the logs of the metric, the priors and the noise.
    ``polynomial`` (outputs, terms) gets the local coefficients, without the trend.
    """
    d, m, p = int(model[INPUTS]), int(model[OUTPUTS]), int(model[TERMS])
    degree, k, noise = int(model[DEGREE]), int(model[NEIGHBOURS]), model[NOISE]
    squares = max(p - 1 - d, 0)
    metric, prior = model[METRIC : METRIC + d], model[METRIC + d : METRIC + d + p]
    factors, trend = model[METRIC + d + p :], model[METRIC + d + p + 2 * squares :]

    # If more than k rows tie for nearest, no choice among them is right, so they all answer.
    sought = k + 1
    while True:
        u, places = np.empty(sought), np.empty(sought, np.int64)
        found = search(tree, metric, z, d + m + 1, skip, u, places)
        tie = u[0] * _TIE + _TOUCHING
        if (
            found < sought
            or u[-1] > tie
            or tie > _REMOTE
            or (tuning.size and sought > _TUNING_TIES)
        ):
            break
        sought *= 4
    if sought > k + 1:
        while u[found - 1] > tie:
            found -= 1
        k = found
    windowed, n = found > k, min(found, k)

    # Rows of one table, with a column for each neighbour and one for the window's edge.
    rows = max(p, d + 1)
    table = np.empty((rows + m + 6, k + 1))
    spare, weight, precision = table[rows + m], table[rows + m + 1], table[rows + m + 2]
    inside, pull, leverage = table[rows + m + 3], table[rows + m + 4], table[rows + m + 5]
    for i in range(found):
        table[0, i] = 1.0
        for j in range(d):
            table[1 + j, i] = tree[places[i] + j * LEAF] - z[j]
        for o in range(m):
            table[rows + o, i] = tree[places[i] + (d + o) * LEAF]
        precision[i] = tree[places[i] + (d + m) * LEAF]
    for s in range(squares):
        first, second = 1 + int(factors[2 * s]), 1 + int(factors[2 * s + 1])
        for i in range(n):
            table[1 + d + s, i] = table[first, i] * table[second, i]

    # The window's mean is 1, however alike the distances are.
    total = 0.0
    for i in range(n):
        inside[i] = u[k] * _TIE - u[i] + 1e-100 if windowed else 1.0
        total += inside[i] * inside[i]
    for i in range(n):
        power = 1.0 if degree == 0 else u[i] if degree == 1 else u[i] * u[i]
        power = min(power, 1e150)
        inverse = 1 / (noise / precision[i] + power * u[i])
        weight[i] = n * (inside[i] * inside[i] / total) * inverse
        pull[i] = (degree + 1) * power * inverse  # -d log(weight) / du, apart from the window
        precision[i] = noise / precision[i] * inverse  # now the noise's share of the variance

    # The normal equations, for each output and for the intercept's row of the inverse.
    system = np.zeros((p + m + 1, p))
    gram, fit, row = system[:p], system[p:], system[p + m]
    for a in range(p):
        for i in range(n):
            spare[i] = weight[i] * table[a, i]
        for b in range(a + 1 + m):
            source, target = (b, a) if b <= a else (rows + b - a - 1, p + b - a - 1)
            dot = 0.0
            for i in range(n):
                dot += spare[i] * table[source, i]
            system[target, min(b, a)] = dot
        gram[a, a] = gram[a, a] * (1 + _JITTER) + prior[a]
    row[0] = 1.0
    _solve(gram, fit)
    for o in range(m):
        value[o] = fit[o, 0] + trend[o * (d + 1)]
        for j in range(d):
            value[o] += trend[o * (d + 1) + 1 + j] * z[j]
        for a in range(polynomial.shape[1] if polynomial.size else 0):
            polynomial[o, a] = fit[o, a]
    if not (slopes.size or tuning.size):
        return float(row[0])

    # The prediction changes by leverage × residual for each unit of a neighbour's log weight.
    for i in range(n):
        leverage[i] = 0.0
    for a in range(p):
        for i in range(n):
            leverage[i] += row[a] * table[a, i] * weight[i]
    for o in range(m):
        effect, summed, by_noise, by_edge = table[rows + o], 0.0, 0.0, 0.0
        for a in range(p):
            for i in range(n):
                effect[i] -= fit[o, a] * table[a, i]
        for i in range(n):
            effect[i] *= leverage[i]
            summed += effect[i]
            by_noise -= effect[i] * precision[i]
        for i in range(n):  # From here, the derivative by each squared distance.
            by_window = 2 * (effect[i] / inside[i] - summed * inside[i] / total) * windowed
            by_edge += by_window
            effect[i] = -by_window - effect[i] * pull[i]
        effect[k] = by_edge * _TIE
        if tuning.size:
            for j in range(d):
                dot = 0.0
                for i in range(found):
                    dot += effect[i] * (table[1 + j, i] * table[1 + j, i])
                tuning[o, j] = metric[j] * dot
            for a in range(p):
                tuning[o, d + a] = -row[a] * prior[a] * fit[o, a]
            tuning[o, d + p] = by_noise
        if slopes.size:
            for j in range(d):
                dot = 0.0
                for i in range(found):
                    dot += effect[i] * table[1 + j, i]
                slopes[o, j] = trend[o * (d + 1) + 1 + j] - 2 * metric[j] * dot
                if degree:  # The priors are about the query, so they move with it.
                    slopes[o, j] += fit[o, 1 + j] - prior[0] * (
                        row[0] * fit[o, 1 + j] + row[1 + j] * fit[o, 0]
                    )
            for s in range(2 * squares):
                j, other, term = int(factors[s]), 1 + int(factors[s ^ 1]), 1 + d + s // 2
                slopes[o, j] -= prior[other] * (
                    row[term] * fit[o, other] + row[other] * fit[o, term]
                )
    return float(row[0])


@jit()
def query_rows(
    model: Array,
    tree: Array,
    Z: Array,
    skips: Array,
    values: Array,
    slopes: Array,
    tuning: Array,
    polynomials: Array,
) -> Array:
    """:func:`query` for each row of the arrays."""
    variances = np.empty(len(Z))
    for i in range(len(Z)):
        skip = (skips[i, 0], skips[i, 1])
        variances[i] = query(
            model, tree, Z[i], skip, values[i], slopes[i], tuning[i], polynomials[i]
        )
    return variances


@jit()
def evaluate(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    """:func:`query` as a ``Kernel``, in the user's units.

    ``parameters`` holds the offsets of the model and the tree, then (column, mean, gain) for each
    input that varies, (mean, scale) for each output, the model and the tree.
    """
    model, tree = parameters[int(parameters[0]) :], parameters[int(parameters[1]) :]
    d, m = int(model[INPUTS]), int(model[OUTPUTS])
    work = np.empty((m + 1, d))
    z, slopes = work[m], work[: m if jacobian.size else 0]
    lost = 0.0
    for j in range(d):
        z[j] = (x[int(parameters[2 + 3 * j])] - parameters[3 + 3 * j]) * parameters[4 + 3 * j]
        lost += 0.0 * z[j]  # A rollout that has diverged gets NaN.
        z[j] = max(-FARTHEST, min(z[j], FARTHEST)) if lost == 0 else 0.0
    query(model, tree, z, (0.0, -1.0), value, slopes, work[:0], work[:0])
    for o in range(m):
        scale = parameters[3 + 3 * d + 2 * o]
        value[o] = value[o] * scale + parameters[2 + 3 * d + 2 * o] + lost
        if jacobian.size:
            for j in range(len(x)):
                jacobian[o, j] = lost
            for j in range(d):
                column = int(parameters[2 + 3 * j])
                jacobian[o, column] += slopes[o, j] * scale * parameters[4 + 3 * j]
