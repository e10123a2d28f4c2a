"""The compiled side of the gated HyperBF network."""

from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic

from motorlearn.agents.models.exponential import decay, jit_with_decay
from motorlearn.arrays import Array
from motorlearn.kernel import FAST_MATH

LANES = 16  # Centres are padded to a multiple of this.
MOST_CENTRES = 128  # in a layer


@intrinsic  # type: ignore[untyped-decorator]
def _stack(typing_context: Any) -> tuple[Any, Any]:
    """Room for two numbers a centre on the stack: the heap would cost as much as the kernel."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = context.get_data_type(numba.float64)
        return cgutils.alloca_once(builder, kind, size=2 * MOST_CENTRES)

    return numba.types.CPointer(numba.float64)(), build


@jit_with_decay(fastmath=FAST_MATH)
def gated_kernel(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    """Layers of Gaussians, each weight multiplied by a gate.

    A layer is (centres, gates, columns); each gate's two factors as indices into ``x``, with -1
    for none; each column's index and metric; the centres (columns, centres); and the weights
    (outputs, gates, centres).
    """
    for i in range(len(value)):
        value[i] = 0.0
    for i in range(len(jacobian)):
        for d in range(len(x)):
            jacobian[i, d] = 0.0
    scratch, at = numba.carray(_stack(), 2 * MOST_CENTRES), 0
    while at < len(parameters):
        count, gates, columns = (
            int(parameters[at]),
            int(parameters[at + 1]),
            int(parameters[at + 2]),
        )
        if count > MOST_CENTRES:
            value[:] = float("nan")
            return
        factors_at = at + 3
        columns_at = factors_at + 2 * gates
        centres_at = columns_at + 2 * columns
        at = centres_at + columns * count
        bases, mixed = scratch[:count], scratch[count:]
        for c in range(count):
            bases[c] = 0.0
        for d in range(columns):
            centres, metric = (
                parameters[centres_at + d * count :],
                parameters[columns_at + 2 * d + 1],
            )
            feature = x[int(parameters[columns_at + 2 * d])]
            for c in range(count):
                bases[c] += metric * (feature - centres[c]) * (feature - centres[c])
        for c in range(count):
            bases[c] = decay(bases[c])

        for i in range(len(value)):
            for c in range(count if jacobian.size else 0):
                mixed[c] = 0.0
            for g in range(gates):
                a, b = int(parameters[factors_at + 2 * g]), int(parameters[factors_at + 2 * g + 1])
                first, second = x[a] if a >= 0 else 1.0, x[b] if b >= 0 else 1.0
                weights, total = parameters[at:], 0.0
                at += count
                for c in range(count):
                    total += weights[c] * bases[c]
                value[i] += first * second * total
                if jacobian.size:
                    for c in range(count):
                        mixed[c] += first * second * weights[c] * bases[c]
                    if a >= 0:
                        jacobian[i, a] += second * total
                    if b >= 0:
                        jacobian[i, b] += first * total
            for d in range(columns if jacobian.size else 0):
                centres, total = parameters[centres_at + d * count :], 0.0
                column = int(parameters[columns_at + 2 * d])
                feature = x[column]
                for c in range(count):
                    total += mixed[c] * (centres[c] - feature)
                jacobian[i, column] += 2 * parameters[columns_at + 2 * d + 1] * total
