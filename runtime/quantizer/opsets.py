"""The lowest opset that expresses a graph, so that older runtimes can read the file too."""

from ..dtypes import is_4bit
from ..graph import Graph, Node
from ..passes.rewrite import Rewriter
from ..passes.types import Types, follow, given_types
from ..steps.tensor import BOOL

LEAST = 13
"""The first with a scale for each channel."""
INT4 = 21

_REDUCTIONS = {f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod")}
_REDUCTIONS.add("ReduceSumSquare")
_AXES_INPUT = 18
# Later opsets give these only more types and attributes. An operator in no table holds the model at its own opset.
_STABLE = """
    Abs Add And ArgMax ArgMin Atan AveragePool BatchNormalization Cast Ceil Clip Concat ConstantOfShape Conv
    ConvTranspose Cos CumSum DepthToSpace DequantizeLinear Div DynamicQuantizeLinear Einsum Elu Equal Erf Exp Expand
    Flatten Floor GRU Gather GatherElements GatherND Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual
    HardSigmoid Identity If InstanceNormalization IsNaN LRN LSTM LeakyRelu Less LessOrEqual Log LogSoftmax Loop MatMul
    MatMulInteger Max MaxPool Mean Min Mul Neg NonMaxSuppression NonZero Not Or PRelu Pad Pow QuantizeLinear Range
    Reciprocal ReduceSum Relu Reshape Resize Round Selu Shape Sigmoid Sign Sin Size Slice Softmax Softplus SpaceToDepth
    Split Sqrt Squeeze Sub Sum Tanh Tile TopK Transpose Unsqueeze Where Xor
"""
_SINCE = dict.fromkeys([*_STABLE.split(), *_REDUCTIONS], LEAST)
_SINCE |= {"HardSwish": 14, "Trilu": 14, "CastLike": 15, "LayerNormalization": 17, "Mish": 18, "Gelu": 20}
# The opset that brought each attribute, and the value that says nothing new.
_ATTRIBUTES: dict[tuple[str, str], tuple[int, object]] = {
    ("AveragePool", "dilations"): (19, None),
    ("BatchNormalization", "training_mode"): (14, 0),
    **{(op, "saturate"): (19, 1) for op in ("Cast", "CastLike")},
    **{(op, "round_mode"): (24, "up") for op in ("Cast", "CastLike")},
    **{(op, "layout"): (14, 0) for op in ("GRU", "LSTM")},
    **{(op, "noop_with_empty_axes"): (_AXES_INPUT, 0) for op in _REDUCTIONS},
    ("Range", "stash_type"): (27, None),
    ("Reshape", "allowzero"): (14, 0),
    ("Resize", "antialias"): (18, 0),
    ("Resize", "axes"): (18, None),
    ("Resize", "keep_aspect_ratio_policy"): (18, "stretch"),
    ("Shape", "start"): (15, 0),
    ("Shape", "end"): (15, None),
    ("SpaceToDepth", "mode"): (28, "DCR"),
    ("Split", "num_outputs"): (18, None),
}
# Values that came later than their attribute, or whose meaning changed.
_VALUES = {
    ("AveragePool", "ceil_mode", 1): 22,
    ("MaxPool", "ceil_mode", 1): 22,
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
}


def lower(graph: Graph, opset: int) -> int:
    """Rewrite a graph at `opset`, in place, for the lowest one that expresses it, and return that."""
    types = given_types(graph)
    editor = Rewriter(graph)
    needed = INT4 if any(is_4bit(value.dtype) for value in graph.constants.values()) else LEAST
    for node in editor.nodes():
        follow(node, types)
        needed = max(needed, _SINCE.get(node.op, opset), _for_attributes(node, opset), _for_inputs(node, graph, types))
    if needed >= opset:
        editor.finish()
        return opset
    for node in editor.nodes():
        for name in [name for name in node.attrs if _ATTRIBUTES.get((node.op, name), (0,))[0] > needed]:
            del node.attrs[name]
        if node.op in _REDUCTIONS and len(node.inputs) > 1 and needed < _AXES_INPUT:
            axes = tuple(graph.constants[node.inputs[1]].reshape(-1).tolist()) if node.inputs[1] else ()
            attrs = node.attrs | {"axes": axes or None}
            editor.replace(node, Node(node.op, node.inputs[:1], node.outputs, attrs, node.name))
    editor.finish()
    return needed


def _for_attributes(node: Node, opset: int) -> int:
    needs = [since for (op, name, value), since in _VALUES.items() if op == node.op and node.attrs.get(name) == value]
    needs = [since for since in needs if since <= opset]
    for name, value in node.attrs.items():
        if (late := _ATTRIBUTES.get((node.op, name))) and value not in (None, late[1]):
            needs.append(late[0])
    return max(needs, default=LEAST)


def _for_inputs(node: Node, graph: Graph, types: Types) -> int:
    """A type that is not known may be any."""
    known = [dtype for name in node.inputs if (dtype := types.get(name)) is not None]
    if node.op in ("Add", "Sub", "Mul", "Div", "Relu"):
        plain = any(dtype.kind == "f" or (dtype.itemsize >= 4 and node.op != "Relu") for dtype in known)
        return LEAST if plain else 14
    if node.op in ("ReduceMax", "ReduceMin") and ((first := types.get(node.inputs[0])) is None or first == BOOL):
        return 20
    if node.op in _REDUCTIONS and any(name and name not in graph.constants for name in node.inputs[1:]):
        return _AXES_INPUT
    return 18 if node.op == "Pad" and len(node.inputs) > 3 else LEAST
