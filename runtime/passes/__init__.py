"""Rewrites of a normalized graph, one a file. A pass is a function that takes a `Rewriter`."""

from collections.abc import Sequence
from importlib import import_module

from ..errors import WeebillError, blaming
from ..graph import Graph
from ..system.huge_pages import Slabs
from .quantized import DEQUANTIZING, INTEGER_CONVS
from .rewrite import FLOAT_LAYERS, Rewriter

Pass = tuple[str, ...]
"""The module and name of a pass, and the operators that it looks for. Without any of those, it is not imported."""

_CONVS = ("Conv", "ConvTranspose")
_TREES = tuple([f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("", "Classifier", "Regressor")])
SEARCHES = ("NonMaxSuppression", *_TREES)

_KEEP_HALVES = ("float16.keep_halves",)
_KEEP_NARROW = ("quantized.weights.keep_narrow_weights", *DEQUANTIZING, "com.microsoft.GatherBlockQuantized")
_DEQUANTIZE_WEIGHTS = ("quantized.weights.dequantize_weights", *DEQUANTIZING)

REQUIRED: tuple[Pass, ...] = (("float16.widen_float16",),)
"""The passes that a graph needs in order to run at all."""

SIMPLIFYING: tuple[Pass, ...] = (
    ("linear_models.trim_coefficients", "ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor"),
    ("float16.request_float16",),
    ("casts.simplify_casts", "Cast", "CastLike"),
    _KEEP_HALVES,
    *REQUIRED,
    ("identity.remove_identities", "Identity", "Dropout"),
    ("folding.fold_constants",),
    ("quantized.tiny_scales.enlarge_tiny_scales", "DequantizeLinear"),
    _KEEP_NARROW,
    ("folding.unpack_the_rest",),
    _DEQUANTIZE_WEIGHTS,
    ("duplicates.merge_duplicates",),
    ("transposes.cancel_transposes", "Transpose"),
    ("conv_pads.fold_conv_pads", "Pad"),
    ("conv_affine.fold_conv_affines", *_CONVS),
    ("pointwise.factor_gates", "Conv"),
    ("pointwise.pool_before_pointwise", "Conv"),
    ("pointwise.merge_pointwise", "Conv"),
)
"""Weights that can stay packed are taken before the pass that would expand them."""

PORTABLE = tuple([rewrite for rewrite in SIMPLIFYING if rewrite not in (_KEEP_HALVES, _KEEP_NARROW)])
"""These add only standard operators, in forms that hold from opset 13 on, so their result can be written to a file."""

FUSING: tuple[Pass, ...] = (
    ("searches.lower_searches", *SEARCHES),
    # A pickle holds the graph of this moment. It keeps alive any constant that a later pass uses up.
    ("unfused.keep_unfused",),
    # Quantized layers.
    ("quantized.requantize.dequantize_early", "DequantizeLinear"),
    ("quantized.requantize.drop_repeated_roundings", "DequantizeLinear"),
    ("quantized.integer_layers.fuse_dynamic_layers", "DynamicQuantizeLinear"),
    ("quantized.integer_layers.fuse_static_layers", "DequantizeLinear"),
    _DEQUANTIZE_WEIGHTS,
    ("quantized.requantize.fuse_requantizations", "DequantizeLinear", "QuantizeLinear"),
    ("assignments.fuse_masked_scatters", "NonZero"),
    ("assignments.fuse_index_grids", "ScatterND"),
    ("masked_rows.fuse_masked_rows", "weebill.MaskedScatter"),
    # Activations and normalizations that an exporter has decomposed.
    ("activations.fuse_activations", "Clip", "HardSigmoid", "Sigmoid", "Erf", "Tanh"),
    ("normalizations.fuse_normalizations", "Sqrt"),
    ("normalizations.fuse_softmax", "Flatten", "Exp"),
    ("rotary.fuse_rotary", "Neg"),
    ("attention.fuse_attention", "Softmax", "weebill.FlatSoftmax", "Where", "Attention"),
    ("assign_types.assign_types", *INTEGER_CONVS, *FLOAT_LAYERS),
    ("conv_functions.attach_functions", *_CONVS, *INTEGER_CONVS),
    ("branches.sink_into_branches", "If"),
    ("loop_outputs.join_appended_sequences", "ConcatFromSequence"),
)
"""These may add the runtime's own forms, in the domain "weebill"."""


def optimize(graph: Graph, passes: Sequence[Pass] = SIMPLIFYING + FUSING, slabs: Slabs | None = None) -> Graph:
    """Run the passes in order. The graph is changed in place, and returned."""
    return run_passes(Rewriter(graph, slabs), passes)


def run_passes(rewriter: Rewriter, passes: Sequence[Pass] = SIMPLIFYING + FUSING) -> Graph:
    for place, *operators in passes:
        if operators and not rewriter.has(*operators):
            continue
        module, _, name = place.rpartition(".")
        rewrite = getattr(import_module(f".{module}", __name__), name)
        try:
            rewrite(rewriter)
        except WeebillError:
            raise
        except Exception:
            with blaming(f"the pass {name}"):
                raise
    graph = rewriter.finish()
    if (unfused := graph.unfused) is not None:
        unfused.constants = {name: x for name, x in unfused.constants.items() if graph.constants.get(name) is not x}
    return graph
