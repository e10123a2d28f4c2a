"""The compiled side of the gated network, whose inputs are (cos q, sin q, q̇, τ)."""

from typing import Any

import numba
from numba.core import cgutils
from numba.extending import intrinsic

from motorlearn.agents.models.exponential import decay, jit_with_decay
from motorlearn.arrays import Array
from motorlearn.kernel import FAST_MATH

LANES = 16  # Centres are padded to a multiple of this.
SCRATCH = 256  # enough for 128 centres in a layer


@intrinsic  # type: ignore[untyped-decorator]
def _stack(typing_context: Any) -> tuple[Any, Any]:
    """Room for SCRATCH numbers on the stack: the heap would cost as much as a kernel's work."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(numba.float64), size=SCRATCH)

    return numba.types.CPointer(numba.float64)(), build


@jit_with_decay(fastmath=FAST_MATH)
def gated_kernel(parameters: Array, x: Array, value: Array, jacobian: Array) -> None:
    """Layers of Gaussians over the angles, each weight multiplied by a gate.

    A layer is (centres, gates, offset), each gate's two factors as indices into ``x`` (-1 for
    none), the scaled centres (2·joints, centres), and the weights (joints, gates, centres).
    """
    joints = len(value)
    for i in range(joints):
        value[i] = 0.0
    for i in range(len(jacobian)):
        for d in range(len(x)):
            jacobian[i, d] = 0.0
    scratch, at = numba.carray(_stack(), SCRATCH), 0
    while at < len(parameters):
        count, gates, offset = int(parameters[at]), int(parameters[at + 1]), parameters[at + 2]
        factors_at, centres_at = at + 3, at + 3 + 2 * gates
        at = centres_at + 2 * joints * count
        bases, mixed = scratch[:count], scratch[count:]
        for c in range(count):
            bases[c] = offset
        for d in range(2 * joints):  # On the circle, −w·|x − c|² is 2w·x·c − 2w.
            centres, feature = parameters[centres_at + d * count :], x[d]
            for c in range(count):
                bases[c] += feature * centres[c]
        for c in range(count):
            bases[c] = decay(-bases[c])

        for i in range(joints):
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
            for d in range(2 * joints if jacobian.size else 0):
                centres, total = parameters[centres_at + d * count :], 0.0
                for c in range(count):
                    total += mixed[c] * centres[c]
                jacobian[i, d] += total
