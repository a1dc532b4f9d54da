"""Remove the Casts that change nothing, and turn CastLike into Cast. Both would hide patterns and block folding."""

from ..graph import DType, Node
from ..onnx.types import is_4bit, read_type, type_code
from ..tensor import BOOL, FLOAT, INT64
from .rewrite import Rewriter

# Operators whose first output has the type of their first input. The type after one that is in no table is unknown.
_SAME = """
    Abs Add Atan AveragePool BatchNormalization Ceil Clip Concat Conv ConvTranspose Cos CumSum DepthToSpace Div Dropout
    Einsum Elu Erf Exp Expand Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool
    GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization LSTM LayerNormalization LeakyRelu Log
    LogSoftmax MatMul Max MaxPool Min Mish Mod Mul Neg PRelu Pad Pow Range Reciprocal ReduceL1 ReduceL2 ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Resize Round ScatterElements ScatterND Sigmoid Sign Sin Slice
    Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tanh Tile TopK Transpose Trilu Unsqueeze
"""
_SOURCE = dict.fromkeys(_SAME.split(), 0) | {"Where": -1, "CastLike": 1}
_FIXED: dict[str, DType] = {
    **dict.fromkeys(("Shape", "Size", "NonZero", "ArgMax", "ArgMin"), INT64),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "And", "Or", "Not"), BOOL),
}


def simplify_casts(graph: Rewriter) -> None:
    if not graph.has("Cast", "CastLike"):
        return
    types: dict[str, DType | None] = {name: value.dtype for name, value in graph.constants.items()}
    types.update({info.name: info.dtype for info in graph.graph.inputs})
    for node in graph.nodes():
        dtype = _output_type(node, types)
        if dtype is None or is_4bit(dtype):
            continue
        types.update(dict.fromkeys(node.outputs if node.op == "Split" else node.outputs[:1], dtype))
        if node.op in ("Cast", "CastLike"):
            source = types.get(node.inputs[0])
            if source is not None and source == dtype and not is_4bit(source):
                graph.bypass(node, node.inputs[0])
            elif node.op == "CastLike":
                graph.replace(node, Node("Cast", node.inputs[:1], node.outputs, {"to": type_code(dtype)}, node.name))


def _output_type(node: Node, types: "dict[str, DType | None]") -> "DType | None":
    if node.op in _SOURCE:
        return types.get(node.inputs[_SOURCE[node.op]])
    if node.op == "Cast":
        return read_type(node.attrs["to"])
    if node.op == "ConstantOfShape":
        return node.attrs["value"].dtype if "value" in node.attrs else FLOAT
    return _FIXED.get(node.op)
