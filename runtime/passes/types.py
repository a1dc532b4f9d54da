"""The types of tensors, as far as they can be told before a run."""

from typing import TypeAlias

from ..dtypes import read_type
from ..graph import DType, Graph, Node
from ..steps.tensor import BOOL, FLOAT, INT64

Types: TypeAlias = "dict[str, DType | None]"

# Operators whose first output has the type of their first input. The type after one that is in no table is unknown.
_SAME = """
    Abs Add Atan AveragePool BatchNormalization Ceil Clip Concat Conv ConvTranspose Cos CumSum DepthToSpace Div Dropout
    Einsum Elu Erf Exp Expand Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool
    GridSample GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization LRN LSTM LayerNormalization
    LeakyRelu Log LogSoftmax LpNormalization MatMul Max MaxPool Mean Min Mish Mod Mul Neg PRelu Pad Pow Range Reciprocal
    ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize Round STFT
    ScatterElements ScatterND Selu Sigmoid Sign Sin Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Swish
    Tanh Tile TopK Transpose Trilu Unsqueeze
"""
_SOURCE = dict.fromkeys(_SAME.split(), 0) | {"Where": -1, "OneHot": -1, "CastLike": 1}
_FIXED: dict[str, DType] = {
    **dict.fromkeys(("Shape", "Size", "NonZero", "ArgMax", "ArgMin", "NonMaxSuppression"), INT64),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsInf", "IsNaN"), BOOL),
    **dict.fromkeys(("And", "Or", "Xor", "Not"), BOOL),
}


def given_types(graph: Graph) -> Types:
    types: Types = {name: value.dtype for name, value in graph.constants.items()}
    return types | {info.name: info.dtype for info in graph.inputs}


def follow(node: Node, types: Types) -> "DType | None":
    """Add the types of a node's outputs to those of its inputs, and return the first."""
    if node.op in _SOURCE:
        dtype = types.get(node.inputs[_SOURCE[node.op]])
    elif node.op == "Cast":
        dtype = read_type(node.attrs["to"])
    elif node.op == "ConstantOfShape":
        dtype = node.attrs["value"].dtype if "value" in node.attrs else FLOAT
    else:
        dtype = _FIXED.get(node.op)
    for name in node.outputs if node.op in ("Split", "LSTM", "GRU") else node.outputs[:1]:
        types[name] = dtype
    return dtype


def declare_outputs(graph: Graph) -> None:
    """Give a type to the outputs that have none, such as inner tensors. One of float16 is then returned as that."""
    if any(info.dtype is None for info in graph.outputs):
        types = given_types(graph)
        _follow_graph(graph, types)
        graph.outputs = [
            info._replace(dtype=types.get(info.name)) if info.dtype is None else info for info in graph.outputs
        ]


def _follow_graph(graph: Graph, types: Types) -> None:
    for node in graph.nodes:
        follow(node, types)
        for inner in node.subgraphs()[:1]:
            types.update(given_types(inner))
            _follow_graph(inner, types)
            for name, info in zip(node.outputs, inner.outputs[node.op == "Loop" :], strict=False):
                types[name] = types.get(info.name) if info.dtype is None else info.dtype
