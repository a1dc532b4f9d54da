"""Valid random models, made of the blocks that real ones have, for the differential test and the fuzzer."""

from math import prod

import numpy as np

from weebill.graph import Array, Graph, ValueInfo
from weebill.onnx.file import ModelFile
from weebill.steps.tensor import FLOAT

from .blocks.awkward import branch, extremes, late_shape, scalar, segment_break
from .blocks.elementwise import activation, affine, combination
from .blocks.grower import CHANNELS, LARGEST, Grower
from .blocks.images import (
    convolution,
    deconvolution,
    gate,
    head,
    padded,
    pointwise,
    pool,
    pyramid,
    residual,
    resize,
    same_size,
    separable,
)
from .blocks.indexing import border, by_elements, by_mask, by_tuples, mirrored_border
from .blocks.quantized import dynamically_quantized, int8_layers, packed, quantized
from .blocks.signals import deformed, regions, spectrogram, spectrum
from .blocks.tensors import attention, concat, linear, lookup, normalization, recurrence, reduction, view, vocoder
from .blocks.typed import categories, other_types, picture, positions, support_vector_machine, warp

OPSET = 21


IMAGE_BLOCKS = [pointwise, convolution, same_size, separable, residual, deconvolution, pool, gate, resize, pyramid]
OTHER_BLOCKS = [activation, affine, combination, concat, view, reduction, normalization, linear, attention]
RARE_BLOCKS = [recurrence, quantized, int8_layers, dynamically_quantized, vocoder, padded, head, head, lookup]
RARE_BLOCKS += [packed] * 4 + [by_elements, by_tuples, by_mask, border, mirrored_border]
AWKWARD_BLOCKS = [segment_break, late_shape, late_shape, branch, extremes, extremes, scalar]
TYPED_BLOCKS = [other_types, other_types, other_types, positions, picture, warp, support_vector_machine]
LAST_BLOCKS = [spectrum, spectrogram, regions, deformed, categories]


def resized(feed: dict[str, Array], seed: int) -> dict[str, Array]:
    """The feed with one size changed wherever it occurs. A run on it may fail, but must not affect the next."""
    rng = np.random.default_rng(seed)
    old = rng.choice([size for x in feed.values() for size in x.shape[:1] + x.shape[2:]] or [0])
    new = rng.choice([1, 2 * old, old + 4, old + 1])
    shapes = {name: [new if n == old and a != 1 else n for a, n in enumerate(x.shape)] for name, x in feed.items()}
    return {name: np.resize(x, shapes[name]) if prod(map(int, shapes[name])) < 1e6 else x for name, x in feed.items()}


def size_series(feed: dict[str, Array], seed: int, count: int) -> list[dict[str, Array]]:
    """Feeds in which one or two sizes keep changing, wherever they occur: to 0, 1, each other, and by small steps."""
    rng = np.random.default_rng(seed)
    sizes = sorted({size for x in feed.values() for size in x.shape[:1] + x.shape[2:]})
    changing, feeds = rng.permutation(sizes)[: rng.integers(1, 3)].tolist(), [feed]
    for _ in range(count):
        step = rng.choice([1, 2, 4])
        new = {n: rng.choice([0, 1, *changing]) if rng.random() < 0.2 else n + step * rng.integers(6) for n in changing}
        shapes = {name: [n if a == 1 else new.get(n, n) for a, n in enumerate(x.shape)] for name, x in feed.items()}
        if all(prod(map(int, shape)) < 4 * LARGEST for shape in shapes.values()):
            feeds.append({name: np.resize(x, shapes[name]) for name, x in feed.items()})
    return feeds


def random_model(seed: int, data_kind: str = "normal") -> tuple[ModelFile, dict[str, Array], dict[str, float]]:
    """A model, its feed, and for each output that was quantized the size of one step."""
    g = Grower(seed, data_kind)
    count, most = g.pick((2, 40), (2, 40), (2, 40), (2, 12), (1, 150), (3, 7))
    sizes = [g.number(1, 2 if g.chance(0.15) else most) for _ in range(count)]
    x = g.input(g.data(g.pick(1, 1, 1, 2, 3), g.pick(*CHANNELS[:14]), *sizes))
    g.values.append(x)
    blocks = g.pick(3, 3, 1) * IMAGE_BLOCKS + g.pick(1, 2) * OTHER_BLOCKS + RARE_BLOCKS + AWKWARD_BLOCKS
    for _ in range(g.number(1, 7)):
        x = g.pick(*blocks)(g, g.values[-1] if g.chance(0.8) else g.pick(*g.values))
        if prod(x.shape) <= LARGEST:
            g.values.append(x)
    read = {name for node in g.nodes for name in node.reads()}
    others = "QuantizeLinear", "Integer", "Where", "NonZero", "Shape", "Size", "Greater"
    floats = [node.outputs[0] for node in g.nodes if not node.op.endswith(others) and node.attrs.get("to") != 7]
    floats = [name for name in floats if name not in g.hidden]
    outputs = [ValueInfo(name, FLOAT, None) for name in floats if name not in read or g.chance(0.02)]
    if g.chance(0.3):
        outputs.append(ValueInfo(g.pick(*TYPED_BLOCKS)(g, g.pick(*g.values)).name, FLOAT, None))
    if g.chance(0.15):
        outputs.append(ValueInfo(g.pick(*LAST_BLOCKS)(g, g.pick(*g.values)).name, FLOAT, None))
    inputs = [ValueInfo(name, FLOAT, (None,) * x.ndim) for name, x in g.feed.items()]
    opsets = {"": OPSET, "com.microsoft": 1, "ai.onnx.ml": 2}
    return ModelFile(Graph(g.nodes, inputs, outputs, g.constants), opsets), g.feed, g.steps
