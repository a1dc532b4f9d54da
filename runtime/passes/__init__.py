"""Rewrites of a normalized graph, one a file. A pass is a function that takes a `Rewriter`."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..errors import ModelError, WeebillError, blame
from ..graph import Graph
from ..system.huge_pages import Slabs
from .activations import fuse_activations
from .attention import fuse_attention
from .branches import sink_into_branches
from .casts import simplify_casts
from .conv_affine import fold_conv_affines
from .conv_functions import attach_functions
from .conv_pads import fold_conv_pads
from .duplicates import merge_duplicates
from .float16 import keep_halves, widen_float16
from .folding import fold_constants, unpair_the_rest
from .identity import remove_identities
from .normalizations import fuse_normalizations, fuse_softmax
from .pointwise import factor_gates, merge_pointwise, pool_before_pointwise
from .quantized import dequantize_weights, fuse_quantized, keep_activations_quantized, keep_codes
from .rewrite import Rewriter
from .rotary import fuse_rotary
from .searches import lower_searches

Pass: TypeAlias = Callable[[Rewriter], None]

REQUIRED: tuple[Pass, ...] = (widen_float16,)
"""What a graph needs in order to run at all."""

SIMPLIFYING: tuple[Pass, ...] = (
    simplify_casts,
    keep_halves,
    *REQUIRED,
    remove_identities,
    fold_constants,
    keep_codes,
    unpair_the_rest,
    dequantize_weights,
    merge_duplicates,
    fold_conv_pads,
    fold_conv_affines,
    factor_gates,
    pool_before_pointwise,
    merge_pointwise,
)
"""Weights that can stay packed are taken before the pass that would expand them."""

PORTABLE = tuple([rewrite for rewrite in SIMPLIFYING if rewrite not in (keep_halves, keep_codes)])
"""These add only standard operators, in forms that hold from opset 13 on, so their result can be written to a file."""

FUSING: tuple[Pass, ...] = (
    lower_searches,
    # Quantized layers.
    fuse_quantized,
    # Spelled-out activations and normalizations.
    fuse_activations,
    fuse_normalizations,
    fuse_softmax,
    fuse_rotary,
    fuse_attention,
    attach_functions,
    keep_activations_quantized,
    sink_into_branches,
)
"""These may add the runtime's own forms, in the domain "weebill"."""


def optimize(graph: Graph, passes: Sequence[Pass] = SIMPLIFYING + FUSING, slabs: Slabs | None = None) -> Graph:
    """Run the passes in order. The graph is changed in place, and returned."""
    rewriter = Rewriter(graph, slabs)
    for rewrite in passes:
        try:
            rewrite(rewriter)
        except WeebillError:
            raise
        except Exception as error:
            # Passes meet weights before any operator has checked them against its input.
            raise blame(f"the model is inconsistent ({rewrite.__name__})", error, ModelError) from error
    return rewriter.finish()
