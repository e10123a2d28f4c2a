"""Networks of radial basis functions (eq. 2.10), and the compiled loops that evaluate them.

The loops share a file because numba's cache does not notice edits to a callee in another.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from motorlearn.agents.models.exponential import decay, jit_with_decay
from motorlearn.agents.models.scaling import FARTHEST, Scaling
from motorlearn.arrays import Array, Indices
from motorlearn.kernel import FAST_MATH, Kernel, jit

# A basis is one of these, or a positive power p: r^p if p is odd, and r^p log r if it is even.
# Each carries the sign that makes it (conditionally) positive definite.
GAUSSIAN, MULTIQUADRIC, INVERSE_MULTIQUADRIC = 0, -1, -2

_LANES = 16  # Centres are padded to a multiple of this, so that loops need no scalar remainder.


class Network(NamedTuple):
    """One output: the sum of cⱼ φ(‖W (z − tⱼ)‖) over the centres tⱼ, plus a polynomial."""

    basis: int
    metric: Array  # W, (inputs, inputs)
    centres: Array  # (centres, inputs)
    coefficients: Array  # (centres,)
    # Each monomial's factors, as indices into (1, z₁, z₂, ...), (terms, degree). The constant and
    # the linear terms come first.
    factors: Indices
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
        # Diagonal metrics and linear tails are the usual case, so they need no index tables.
        full = np.count_nonzero(network.metric) > np.count_nonzero(network.metric.diagonal())
        metric = network.metric.ravel() if full else network.metric.diagonal()
        linear = np.zeros(size + 1)
        linear[: len(network.polynomial)] = network.polynomial[: size + 1]
        higher = np.column_stack([network.polynomial, network.factors])[size + 1 :]
        header = np.array([network.basis, padded, full, *higher.shape, *shift], dtype=float)
        parts += [header, metric, table.ravel(), linear, higher.ravel()]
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


@jit_with_decay(fastmath={"contract"}, _nrt=False)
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
        for j in range(count):
            values[j] = decay(values[j])
            slopes[j] = -values[j]
    elif basis < 0:
        for j in range(count):
            root = math.sqrt(1.0 + values[j])
            values[j] = -root if basis == MULTIQUADRIC else 1 / root
            slopes[j] = -0.5 / root if basis == MULTIQUADRIC else -0.5 / (root * root * root)
    else:
        _polyharmonic(basis, values, slopes)


@jit(_nrt=False)
def _polyharmonic(power: int, values: Array, slopes: Array) -> None:
    """Turn r² in ``values`` into φ, and fill in dφ/d(r²), which stays finite at a centre."""
    farthest = math.exp(math.log(10.0) * (400 // max(power, 2)))  # Even high powers stay finite.
    for j in range(len(values)):
        values[j] = farthest if values[j] > farthest else values[j]
        slopes[j] = 1.0 if power // 2 % 2 else -1.0
    for _ in range((power - 1) // 2):
        for j in range(len(values)):
            slopes[j] *= values[j]
    if power % 2:
        for j in range(len(values)):
            squared, value = values[j], slopes[j] * math.sqrt(values[j])
            values[j], slopes[j] = value, 0.5 * power * value / (squared + 1e-300)
    else:
        for j in range(len(values)):
            log = 0.5 * math.log(values[j] + 1e-300)
            values[j] *= slopes[j] * log
            slopes[j] *= 0.5 * (power * log + 1.0)


@jit_with_decay()
def _respond_rows(basis: int, U: Array, table: Array, result: Array, slopes: Array) -> None:
    for row in range(len(U)):
        _respond(basis, U[row], table, result[row], slopes)


# Counting references to the slices would double the time.
@jit_with_decay(fastmath=FAST_MATH, _nrt=False)
def _evaluate_in(
    parameters: Array, x: Array, value: Array, jacobian: Array, scratch: Array
) -> None:
    size, most = len(x), int(parameters[0])
    means, gains = parameters[1:], parameters[1 + size :]
    u, z, gradient = scratch[:size], scratch[size:], scratch[2 * size :]
    for i in range(size):
        scaled = (x[i] - means[i]) * gains[i]
        z[i] = math.copysign(FARTHEST, scaled) if abs(scaled) > FARTHEST else scaled
    rest = parameters[1 + 2 * size :]
    for output in range(len(value)):
        basis, count, full = int(rest[0]), int(rest[1]), rest[2] > 0
        terms, width, mean, scale = int(rest[3]), int(rest[4]), rest[5], rest[6]
        metric = rest[7:]
        coefficients = metric[size * size if full else size :]
        table = coefficients[count:]
        constant, linear = table[size * count], table[size * count + 1 :]
        higher = linear[size:]
        rest = higher[terms * width :]

        for i in range(size):
            u[i] = 0.0 if full else metric[i] * z[i]
            for k in range(size if full else 0):
                u[i] += metric[i * size + k] * z[k]
        values, slopes = scratch[3 * size : 3 * size + count], scratch[3 * size + most :]
        _respond(basis, u, table, values, slopes)
        total = 0.0
        for j in range(count):
            total += coefficients[j] * values[j]
        for i in range(size):
            total += linear[i] * z[i]
            gradient[i] = linear[i]
        for term in range(terms):
            total += _monomial(higher[term * width : (term + 1) * width], z, gradient)
        value[output] = mean + scale * (constant + total)
        if jacobian.size == 0:
            continue

        for j in range(count):
            slopes[j] *= 2.0 * coefficients[j]
        for i in range(size):
            row, here, total = table[i * count :], u[i], 0.0
            for j in range(count):
                total += slopes[j] * (here - row[j])
            gradient[i] += 0.0 if full else total * metric[i]
            for k in range(size if full else 0):
                gradient[k] += total * metric[i * size + k]
        for i in range(size):
            jacobian[output, i] = scale * gradient[i] * gains[i]


@jit(_nrt=False)
def _monomial(term: Array, z: Array, gradient: Array) -> float:
    """The value of (coefficient, factors...), whose derivatives are added to ``gradient``."""
    value = term[0]
    for k in range(1, len(term)):
        if term[k] > 0:
            others = term[0]
            for other in range(1, len(term)):
                if other != k and term[other] > 0:
                    others *= z[int(term[other]) - 1]
            gradient[int(term[k]) - 1] += others
            value *= z[int(term[k]) - 1]
    return float(value)


@jit_with_decay()
def _evaluate(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    _evaluate_in(parameters, x, value, jacobian, np.empty(2 * int(parameters[0]) + 3 * len(x)))


@jit_with_decay()
def _evaluate_rows(parameters: Array, Z: Array, values: Array, jacobians: Array) -> None:
    scratch = np.empty(2 * int(parameters[0]) + 3 * Z.shape[1])
    for row in range(len(Z)):
        _evaluate_in(parameters, Z[row], values[row], jacobians[row], scratch)
