"""How episodes lie in memory: in blocks, each of which holds a field's values side by side.

So a loop over a block vectorises, while a task is still written for one episode's record.
"""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

Record: TypeAlias = Any
Records: TypeAlias = NDArray[np.void]

LANES = 64  # Episodes in a block: enough for SIMD, and few enough to stay in cache.


@cache
def record_type(*fields: tuple[Any, ...]) -> np.dtype[np.void]:
    """One object for equal types, which numba would otherwise compare in full at every call."""
    return np.dtype(list(fields), align=True)


def make_blocks(state_type: np.dtype[np.void], count: int) -> Records:
    """Room for ``count`` episodes. Each field has the shape (blocks, ..., LANES)."""
    kinds = {name: state_type[name] for name in state_type.names or ()}
    fields = [(name, kind.base, (*kind.shape, LANES)) for name, kind in kinds.items()]
    return np.zeros(-(-count // LANES), record_type(*fields))


def read_field(blocks: Records, name: str, count: int) -> NDArray[Any]:
    """A copy of one field, with an entry for each episode."""
    return blocks[name].flatten()[:count]


def write_field(blocks: Records, name: str, values: Any, where: NDArray[np.bool_]) -> None:
    """Set one field of the episodes in the mask, to one value or to each one's own."""
    shape = (len(blocks), LANES)
    values = np.resize(values, shape) if np.ndim(values) else values
    np.copyto(blocks[name], values, where=np.resize(where, shape))


def read_episode(blocks: Records, state_type: np.dtype[np.void], index: int) -> Records:
    """A copy of one episode, as an array of one ordinary record."""
    words = blocks.view(np.uint64).reshape(len(blocks), -1, LANES)
    return words[index // LANES, :, index % LANES].copy().view(state_type)


@intrinsic  # type: ignore[untyped-decorator]
def lane(_: Any, block: Any, index: Any) -> Any:
    """One episode of a block, in a kernel: a record whose fields lie a whole row apart."""
    fields = [
        (name, {"type": field.type.dtype, "offset": field.offset})
        for name, field in block.fields.items()
    ]
    record = types.Record(fields, block.size, aligned=True)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        words = builder.bitcast(arguments[0], context.get_value_type(types.CPointer(types.int64)))
        start = builder.gep(words, [arguments[1]], inbounds=True)
        return builder.bitcast(start, context.get_value_type(record))

    return record(block, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def keep_branch(_: Any) -> Any:
    """Mark a costly branch of a kernel, which a vectorised loop would run for every episode."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        return context.get_dummy_value()

    return types.void(), generate
