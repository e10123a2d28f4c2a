"""Writing a policy as an ONNX graph, from flat observations to the environment's own actions."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from motorlearn.agents.extras import import_extra
from motorlearn.agents.models.perceptron import VARIANCE_FLOOR
from motorlearn.agents.planning.policy import NetworkPolicy
from motorlearn.agents.spaces import key_paths
from motorlearn.agents.world import World
from motorlearn.arrays import Data
from motorlearn.files import PathLike, atomic_path

# The oldest versions that have LayerNormalization, so that old runtimes can read the file.
OPSET, IR_VERSION = 17, 8
INPUT, OUTPUT = "observation", "action"


def check_export(path: PathLike) -> None:
    """Refuse a missing package, and a name that might be that of the agent's own file."""
    import_extra("onnx", "onnx")
    if Path(path).suffix.lower() != ".onnx":
        raise ValueError(f"A policy is exported as ONNX, to a name ending in .onnx, not {path}.")


class _Chain:
    """A graph in which each operator takes the result of the one before, and some constants."""

    def __init__(self) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add(self, operator: str, *constants: Any, **attributes: Any) -> None:
        """Constants are stored in single precision, unless they are integers."""
        result = f"{operator}_{len(self.nodes)}"
        inputs = [self.nodes[-1].output[0] if self.nodes else INPUT]
        for constant in map(np.asarray, constants):
            inputs.append(f"{result}_{len(inputs)}")
            stored = constant.astype(np.int64 if constant.dtype.kind == "i" else np.float32)
            self.constants.append(self.onnx.numpy_helper.from_array(stored, inputs[-1]))
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [result], **attributes))

    def model(self, observed: int, actions: Any) -> Any:
        """The finished model, whose output has the type and shape of the space ``actions``."""
        helper = self.onnx.helper
        kind = helper.np_dtype_to_tensor_dtype(actions.dtype)
        self.add("Cast", to=kind)
        self.nodes[-1].output[0] = OUTPUT
        given = helper.make_tensor_value_info(
            INPUT, self.onnx.TensorProto.FLOAT, ["batch", observed]
        )
        result = helper.make_tensor_value_info(OUTPUT, kind, ["batch", *actions.shape])
        return helper.make_model(
            helper.make_graph(self.nodes, "policy", [given], [result], self.constants),
            producer_name="motorlearn",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )


def write_onnx(path: PathLike, policy: NetworkPolicy, world: World, encoding: Data) -> None:
    """Write the file atomically. ``encoding`` says what wrappers have made observations mean."""
    chain = _Chain()
    _add_network(chain, policy)
    _add_units(chain, world.action_space)
    model = chain.model(len(policy.mean), world.action_space)
    chain.onnx.helper.set_model_props(model, _metadata(world, encoding))
    with atomic_path(path) as scratch:
        scratch.write_bytes(model.SerializeToString())


def _add_network(chain: _Chain, policy: NetworkPolicy) -> None:
    chain.add("Sub", policy.mean.astype(float))
    chain.add("Div", policy.scale.astype(float))
    *hidden, last = policy.network.layers
    for weights, bias in hidden:
        chain.add("Gemm", weights, bias)
        chain.add("LayerNormalization", np.ones_like(bias), epsilon=float(VARIANCE_FLOOR))
        chain.add("HardSwish")
    chain.add("Gemm", *last)
    chain.add("Tanh")


def _add_units(chain: _Chain, space: Any) -> None:
    """From ±1, or a score for each choice, to an action of this space."""
    if isinstance(space, spaces.Discrete):
        chain.add("ArgMax", axis=1, keepdims=0)
        chain.add("Add", int(space.start))
        return
    low, high = space.low.astype(float), space.high.astype(float)
    chain.add("Reshape", [-1, *space.shape])
    chain.add("Mul", (high - low) / 2)
    chain.add("Add", (high + low) / 2)
    # Rounding must not take an action out of the space.
    chain.add("Max", _single_within(low, high))
    chain.add("Min", _single_within(high, low))


def _single_within(bound: Any, other: Any) -> Any:
    """The nearest single-precision numbers to ``bound`` on the side of the ``other`` one."""
    single = bound.astype(np.float32)
    outside = (single - bound) * (other - bound) < 0
    return np.where(outside, np.nextafter(single, other.astype(np.float32)), single)


def _metadata(world: World, encoding: Data) -> dict[str, str]:
    """What a program needs to build the input, as JSON."""
    keys = key_paths(world.observation_space) or encoding.get("keys", [])
    innermost_first = reversed(encoding.get("statistics", []))
    statistics = [
        {name: np.ravel(moments[name]).tolist() for name in ("mean", "var")}
        for moments in innermost_first
    ]
    return {"observation_keys": json.dumps(list(keys)), "normalisation": json.dumps(statistics)}
