"""Networks of radial basis functions (eq. 2.10), and the compiled loops that evaluate them.

The loops share a file because numba's cache does not notice edits to a callee in another.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from motorlearn.agents.models.estimator import FARTHEST, Scaling
from motorlearn.arrays import Array, Indices
from motorlearn.kernel import FAST_MATH, Kernel, jit

# A basis is one of these, or a positive power p: r^p if p is odd, and r^p log r if it is even.
# Each carries the sign that makes it (conditionally) positive definite.
GAUSSIAN, MULTIQUADRIC, INVERSE_MULTIQUADRIC = 0, -1, -2

_LANES = 8  # Centres are padded to a multiple of this, so that no loop has a scalar remainder.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_TAYLOR = tuple(1 / math.factorial(k) for k in range(13, -1, -1))


class Network(NamedTuple):
    """One output: the sum of cⱼ φ(‖W (z − tⱼ)‖) over the centres tⱼ, plus a polynomial."""

    basis: int
    metric: Array  # W, (inputs, inputs)
    centres: Array  # (centres, inputs)
    coefficients: Array  # (centres,)
    factors: Indices  # each monomial's factors, as indices into (1, z₁, z₂, ...), (terms, degree)
    polynomial: Array  # (terms,)


def pack(
    networks: Sequence[Network], inputs: Scaling | None = None, outputs: Scaling | None = None
) -> Kernel:
    """The kernel of one network for each output, between the given scalings if there are any."""
    size = len(networks[0].metric)
    parts = [np.zeros(size), np.ones(size)] if inputs is None else [inputs.mean, inputs.gain]
    most = 0
    for k, network in enumerate(networks):
        count = len(network.centres)
        padded = -(-count // _LANES) * _LANES
        most = max(most, padded)
        table = np.zeros((size + 1, padded))
        table[0, :count] = network.coefficients
        table[1:, :count] = _mapped(network.centres, network.metric).T
        shift = (0.0, 1.0) if outputs is None else (outputs.mean[k], outputs.scale[k])
        header = np.array([network.basis, padded, *network.factors.shape, *shift], dtype=float)
        terms = np.column_stack([network.polynomial, network.factors])
        parts += [header, network.metric.ravel(), table.ravel(), terms.ravel()]
    return Kernel(_evaluate, np.concatenate([[most], *parts]))


def evaluate(parameters: Array, Z: Array, outputs: int, derivatives: bool = False) -> Array:
    """The values (rows, outputs), or else the Jacobians, from a packed kernel's parameters."""
    values = np.empty((len(Z), outputs))
    jacobians = np.empty((len(Z), outputs, Z.shape[1]) if derivatives else (len(Z), 0, 0))
    _evaluate_rows(parameters, np.ascontiguousarray(Z), values, jacobians)
    return jacobians if derivatives else values


def responses(basis: int, metric: Array, Z: Array, centres: Array) -> Array:
    """The response of every centre to every row, (rows, centres): the matrix of eq. 2.9."""
    result = np.empty((len(Z), len(centres)))
    table = np.ascontiguousarray(_mapped(centres, metric).T).ravel()
    _respond_rows(basis, _mapped(Z, metric), table, result, np.empty(len(centres)))
    return result


def _mapped(Z: Array, metric: Array) -> Array:
    return np.ascontiguousarray(Z @ metric.T)


@jit(fastmath={"contract"})  # Reordering would undo the two-part reduction of the exponent.
def _respond(basis: int, u: Array, table: Array, values: Array, slopes: Array) -> None:
    """Fill in φ and dφ/d(r²) at ``u`` for the centres in ``table``, a flat (inputs, centres)."""
    count = len(values)
    for j in range(count):
        values[j] = 0.0
    for i in range(len(u)):
        row, here = table[i * count :], u[i]
        for j in range(count):
            values[j] += (here - row[j]) * (here - row[j])
    if basis == GAUSSIAN:
        # exp(−r²) = 2⁻ᵏ exp(k ln 2 − r²), to the last bit or two. Calls to exp do not vectorise.
        for j in range(count):
            far = values[j] > 80.0  # Flushed to 0, since denormal products are slow.
            squared = 80.0 if far else values[j]
            k = np.floor(squared * (1 / _LN2_HIGH) + 0.5)
            rest = (k * _LN2_HIGH - squared) + k * _LN2_LOW
            series = 0.0
            for term in _TAYLOR:
                series = series * rest + term
            power = np.int64((1023 - np.int32(k)) << 52).view(np.float64)
            values[j] = 0.0 if far else series * power
            slopes[j] = -values[j]
    elif basis < 0:
        for j in range(count):
            root = math.sqrt(1.0 + values[j])
            values[j] = -root if basis == MULTIQUADRIC else 1 / root
            slopes[j] = -0.5 / root if basis == MULTIQUADRIC else -0.5 / (root * root * root)
    else:
        for j in range(count):
            squared = min(values[j], 10.0 ** (400 // basis))  # Even high powers stay finite.
            lower = 1.0 if basis // 2 % 2 else -1.0
            for _ in range((basis - 1) // 2):
                lower *= squared
            if squared == 0.0:
                slopes[j] = 0.0
            elif basis % 2:
                root = math.sqrt(squared)
                values[j], slopes[j] = lower * root, 0.5 * basis * lower / root
            else:
                log = 0.5 * math.log(squared)
                values[j], slopes[j] = lower * squared * log, 0.5 * lower * (basis * log + 1.0)


@jit()
def _respond_rows(basis: int, U: Array, table: Array, result: Array, slopes: Array) -> None:
    for row in range(len(U)):
        _respond(basis, U[row], table, result[row], slopes)


@jit(fastmath=FAST_MATH)
def _evaluate(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    size, most = len(x), int(parameters[0])
    scratch = np.empty(2 * most + 3 * size + 2)
    u, z, gradient = scratch[:size], scratch[size : 2 * size + 1], scratch[2 * size + 1 :]
    z[0] = 1.0
    for i in range(size):
        scaled = (x[i] - parameters[1 + i]) * parameters[1 + size + i]
        z[1 + i] = math.copysign(FARTHEST, scaled) if abs(scaled) > FARTHEST else scaled
    at = 1 + 2 * size
    for output in range(len(value)):
        basis, count = int(parameters[at]), int(parameters[at + 1])
        terms, degree = int(parameters[at + 2]), int(parameters[at + 3])
        mean, scale = parameters[at + 4], parameters[at + 5]
        metric = parameters[at + 6 :]
        coefficients = metric[size * size :]
        table = coefficients[count:]
        tail = table[size * count :]
        at += 6 + size * size + (size + 1) * count + terms * (degree + 1)

        for i in range(size):
            total = 0.0
            for k in range(size):
                total += metric[np.uint64(i * size + k)] * z[np.uint64(1 + k)]
            u[i] = total
        values = scratch[3 * size + 2 : 3 * size + 2 + count]
        slopes = scratch[3 * size + 2 + most :]
        _respond(basis, u, table, values, slopes)
        total = 0.0
        for j in range(count):
            total += coefficients[j] * values[j]
        for term in range(terms):
            product = tail[term * (degree + 1)]
            for k in range(degree):
                product *= z[int(tail[term * (degree + 1) + 1 + k])]
            total += product
        value[output] = mean + scale * total
        if jacobian.size == 0:
            continue

        for i in range(size + 1):
            gradient[i] = 0.0
        for j in range(count):
            slopes[j] *= coefficients[j]
        for i in range(size):
            row, here, total = table[i * count :], u[i], 0.0
            for j in range(count):
                total += slopes[j] * (here - row[j])
            for k in range(size):
                gradient[np.uint64(1 + k)] += 2.0 * total * metric[np.uint64(i * size + k)]
        for term in range(terms):
            first = term * (degree + 1)
            for k in range(degree):
                product = tail[first]
                for other in range(degree):
                    product *= 1.0 if other == k else z[int(tail[first + 1 + other])]
                gradient[int(tail[first + 1 + k])] += product
        for i in range(size):
            jacobian[output, i] = scale * gradient[1 + i] * parameters[1 + size + i]


@jit()
def _evaluate_rows(parameters: Array, Z: Array, values: Array, jacobians: Array) -> None:
    for row in range(len(Z)):
        _evaluate(parameters, Z[row], values[row], jacobians[row])
