"""Finds the element types for which an operator runs in NumPy, by running one node of each type."""

from collections.abc import Callable
from typing import Any

import numpy as np

import weebill
from weebill.graph import Array, Graph, Node, ValueInfo
from weebill.onnx.file import CURRENT, ModelFile
from weebill.onnx.writer import model_bytes

FLOATS = ("float16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")
TYPES = (*FLOATS, *INTEGERS, "bool")

Sample = tuple[list[Any], dict[str, Any]]
"""A node's inputs and attributes. Arrays are fed, None is an omitted input, and all else is a constant."""


def _samples(ones: Callable[..., Array]) -> dict[str, Sample]:
    """Return a node for each operator that takes more than a few images alike. `ones` makes a tensor of the type."""
    x, vector, window = ones(2, 2, 4, 4), ones(2), {"kernel_shape": (2, 2)}
    indices, weights = np.zeros(x.shape, np.int64), [*ones(2, 2, 1, 1)]

    def recurrent(gates: int) -> Sample:
        return [ones(3, 1, 2), *[[*ones(1, 2 * gates, 2)]] * 2], {"hidden_size": 2}

    return {
        **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], ([x], window)),
        **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose"], ([x, weights], {})),
        **dict.fromkeys(["CumProd", "CumSum"], ([x, 1], {})),
        **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], ([ones(1, 4, 2, 2)], {"blocksize": 2})),
        **dict.fromkeys(["Expand", "Tile"], ([x, [2, 2, 4, 4]], {})),
        **dict.fromkeys(["Gather", "GatherElements"], ([x, indices], {})),
        **dict.fromkeys(["Scatter", "ScatterElements"], ([x, indices, x], {})),
        "AffineGrid": ([ones(1, 2, 3), [1, 1, 4, 4]], {}),
        "BatchNormalization": ([x, *[[*vector]] * 4], {}),
        "BitShift": ([x, x], {"direction": "LEFT"}),
        "Cast": ([x], {"to": 6}),
        "Col2Im": ([ones(1, 4, 9), [4, 4], [2, 2]], {}),
        "Concat": ([x, x], {"axis": 1}),
        "DFT": ([ones(2, 4, 2)], {}),
        "DeformConv": ([x, weights, x], {}),
        "Einsum": ([x, x], {"equation": "abij,abjk->abik"}),
        "GRU": recurrent(3),
        "GatherND": ([x, indices], {}),
        "Gemm": ([ones(2, 2), ones(2, 2)], {}),
        "GridSample": ([x, ones(2, 3, 3, 2)], {}),
        "GroupNormalization": ([x, vector, vector], {"num_groups": 2}),
        "InstanceNormalization": ([x, vector, vector], {}),
        "LSTM": recurrent(4),
        "MatMulInteger": ([x, [*ones(4, 4)]], {}),
        "MaxUnpool": ([x, indices], window),
        "Mod": ([x, x], {"fmod": 1}),
        "OneHot": ([indices, 3, vector], {}),
        "Pad": ([x, [1] * 8], {}),
        "RNN": recurrent(1),
        "QuantizeLinear": ([x, ones()[()]], {}),
        "Resize": ([x, None, None, [2, 2, 5, 5]], {"mode": "linear"}),
        "ReverseSequence": ([x, np.int64([1, 2])], {}),
        "RoiAlign": ([x, ones(1, 4), np.int64([0])], {}),
        "STFT": ([ones(1, 8, 1), 2, None, 4], {}),
        "ScatterND": ([x, indices, ones(2, 2, 4)], {}),
        "TopK": ([x, [2]], {}),
        "Where": ([indices == 0, x, x], {}),
    }


def _uses_numpy(op: str, inputs: list[Any], attributes: dict[str, Any]) -> bool | None:
    """Return None if the node is refused."""
    names = ["" if x is None else f"x{position}" for position, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    feed = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    constants = {name: np.array(x) for name, x in given.items() if name not in feed}
    infos = [ValueInfo(name, x.dtype, x.shape) for name, x in feed.items()]
    graph = Graph([Node(op, names, ["y"], attributes)], infos, [ValueInfo("y", None, None)], constants)
    try:
        steps = weebill.load(model_bytes(ModelFile(graph, {"": CURRENT})), threads=1)._engine.profile(feed)
    except weebill.WeebillError:
        return None
    return any(step.kernel == "numpy" for step in steps)


def probe(op: str, arity: int) -> dict[str, bool]:
    """Return whether NumPy runs an operator, for each type that it takes. Without a sample that runs, there is none."""
    found = {}
    for name in TYPES:
        samples = _samples(lambda *shape, dtype=name: np.ones(shape, dtype))
        answer = _uses_numpy(op, *samples.get(op, ([np.ones((2, 2, 4, 4), name)] * arity, {})))
        if answer is not None:
            found[name] = answer
    return found
