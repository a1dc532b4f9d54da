"""Judges each element of a result by how far rounding alone could have moved it.

The bound comes from Monte Carlo arithmetic (Parker, 1997): the unoptimised model is run again with noise on the inputs
of every node that rounds, and an element may differ by a few times the most that it moves. So the bound is tight where
a graph is well conditioned, and wide only where it cancels, or where a value lies near a tie or a threshold. The
results of fast transforms also get noise, for the rounding that these spread from one element to another.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import weebill
from weebill.graph import Array, Graph, Node
from weebill.onnx.reader import read_model
from weebill.ops.base import Operator

from .transforms import fourier_error, winograd_terms
from .unoptimised import run_unoptimised


class Precision(NamedTuple):
    """What the arithmetic of one type may lose."""

    relative: float
    """The noise on an input, over its size. It stands for the rounding of long sums."""
    absolute: float
    """The noise on an input that stands for underflow."""
    largest: float
    """The square of a larger number may overflow, and whether it does depends on the order of operations."""
    transforms: float
    """The noise on the result of Winograd's method, over the size of the terms that its transforms mix.

    On normal data, F(4x4, 3x3) in float32 errs by 2**-20.5 in the root mean square, and at a tile's corners by up to
    2**-15.5.
    """


PRECISIONS = {"float32": Precision(2.0**-15, 0, 1e18, 2.0**-17), "float16": Precision(2.0**-7, 2.0**-14, 250, 2.0**-11)}
MARGIN = 4
"""An element may differ by this many times the most that noise has moved it."""
MOST_TRIALS = 24

_EXACT = {
    *("Abs", "ArgMax", "ArgMin", "Cast", "CastLike", "Ceil", "Clip", "Concat", "Equal", "Expand", "Flatten", "Floor"),
    *("Gather", "Greater", "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Max", "MaxPool", "Min", "Neg"),
    *("NonZero", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Round", "Sign", "Slice", "Split", "Squeeze"),
    *("TopK", "Transpose", "Unsqueeze", "Where"),
}
"""These round nothing, and get no noise, unless their inputs may have been narrowed to float16."""
_APPROXIMATED = {"Cos", "Elu", "Erf", "Gelu", "GRU", "LogSoftmax", "LSTM", "Mish", "RNN", "Selu", "Sin", "Tanh"}
_APPROXIMATION_ERROR = 3e-7
"""The absolute error of those operators."""
_FLUSHING = {"Attention", "Conv", "ConvTranspose", "DeformConv", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"}
_SATURATING = {"Mish", "Sigmoid", "Softmax", "Softplus", "Swish"}
_LEAST_NORMAL = float(np.finfo(np.float32).smallest_normal)
_LEAST_SUBNORMAL = float(np.finfo(np.float32).smallest_subnormal)


class _Noise:
    """One trial's noise. An odd trial has the opposite of the one before, so that a tie falls both ways."""

    def __init__(self, trial: int, precision: Precision, quantized_inputs: set[str]) -> None:
        self._rng = np.random.default_rng(trial // 2)
        self._sign = -1 if trial % 2 else 1
        self._precision = precision
        # Noise for underflow can swamp a tiny divisor, and so hide what the division makes of rounding.
        self._underflow = precision.absolute if trial % 4 < 2 else 0
        self._quantized_inputs = quantized_inputs

    def wrap(self, op: Operator) -> Callable[..., Any]:
        evaluate, name = op.evaluate, op.node.op
        if (name in _EXACT and not self._precision.absolute) or not op.reads_data:
            return evaluate

        def with_noise(*inputs: Any) -> Any:
            results = evaluate(*[self._input(op, position, x) for position, x in enumerate(inputs)])
            if name in ("DFT", "STFT"):
                results = self._moved(results, fourier_error(op, results, *inputs))
            elif name == "Conv":
                results = self._moved(results, self._precision.transforms * winograd_terms(op, *inputs[:2]))
            return [self._output(op, y) for y in results] if isinstance(results, list) else self._output(op, results)

        return with_noise

    def _input(self, op: Operator, position: int, x: Any) -> Any:
        if not _is_float(x) or position in op.shape_inputs:
            return x
        size = np.abs(x, dtype=np.float64)
        error = self._precision.relative * size + self._underflow
        if op.node.op in _FLUSHING:
            error = np.where(size < _LEAST_NORMAL, size, error)
        if op.node.op == "MatMul" and op.node.inputs[0] in self._quantized_inputs and x.ndim:
            # The activations are rounded to 8 bits, and the weights' zero points are subtracted from the sums.
            error = error + size.max(-1, keepdims=True, initial=0) * (self._precision.relative if position else 1 / 254)
        return self._moved(x, error)

    def _output(self, op: Operator, y: Any) -> Any:
        name = op.node.op
        if name == "Resize" and y.dtype.kind in "iu" and op.attrs["mode"] != "nearest":
            # An interpolated integer may be rounded either way.
            return np.clip(y + self._sign * np.ones(y.shape), np.iinfo(y.dtype).min, np.iinfo(y.dtype).max)
        if not _is_float(y):
            return y
        if name in _APPROXIMATED:
            return self._moved(y, _APPROXIMATION_ERROR)
        underflow = 64 * _LEAST_NORMAL if name in _FLUSHING | _SATURATING else 4 * _LEAST_SUBNORMAL
        return self._moved(y, np.where(y == 0, 0, underflow) + _last_place(y))

    def _moved(self, x: Array, error: Any) -> Array:
        return np.asarray(x + self._sign * self._rng.choice([-1, 1], x.shape) * error, x.dtype)


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "f"


def check_values(
    results: dict[str, Array],
    wanted: dict[str, Any],
    source: bytes,
    feed: dict[str, Any],
    precision: Precision = PRECISIONS["float32"],
) -> int:
    """Assert that every element is within its bound of the unoptimised one. Return how many results were judged.

    `wanted` is what `run_unoptimised` gave. Left out is whatever depends on an infinity, a NaN or a huge number.
    """
    graph = read_model(source).graph
    unbounded = _unbounded(graph, wanted | feed, precision.largest)
    nodes = [node for inner in graph.walk() for node in inner.nodes]
    quantized_inputs = {node.inputs[0] for node in nodes if node.attrs.get("accuracy_level") == 4 and node.inputs}
    errors = {name: _distance(got, wanted[name]) for name, got in results.items() if name not in unbounded}
    # A result may be rounded to a narrower type on its way out.
    bounds = {name: _last_place(wanted[name], np.float16 if precision.absolute else None) for name in errors}
    judged = len(errors)
    for trial in range(MOST_TRIALS + 1):
        errors = {name: error for name, error in errors.items() if not (error <= bounds[name]).all()}
        if not errors or trial == MOST_TRIALS:
            break
        try:
            noisy = run_unoptimised(source, feed, wrap=_Noise(trial, precision, quantized_inputs).wrap)
        except weebill.InputError:
            return 0  # An index or a size lies at a tie.
        for name in errors:
            same_shape = noisy[name].shape == wanted[name].shape
            moved = _distance(noisy[name], wanted[name]) if same_shape else np.inf
            bounds[name] = np.maximum(bounds[name], MARGIN * moved)
    for name, error in errors.items():
        wrong = error > bounds[name]
        place = np.unravel_index(np.where(wrong, error, 0).argmax(), error.shape)
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} values of {name} differ unoptimised: {results[name][place]} at "
            f"{tuple(map(int, place))} should be within {bounds[name][place]:.3g} of {wanted[name][place]}"
        )
    return judged


def _distance(a: Array, b: Array) -> Array:
    """The absolute difference, which is infinite where one side alone is NaN."""
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(np.float64) - b)
    return np.where((a == b) | ((a != a) & (b != b)), 0, np.where(np.isnan(gap), np.inf, gap))


def _last_place(x: Array, dtype: Any = None) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.spacing(np.abs(np.asarray(x, dtype))) if _is_float(x) else np.zeros(x.shape), np.float64)


def _unbounded(graph: Graph, values: dict[str, Any], largest: float) -> set[str]:
    """Return the tensors that hold a value beyond `largest`, or that depend on one which does."""
    for inner in graph.walk():
        values = inner.constants | values
    names = {name for name, x in values.items() if _is_beyond(x, largest)}
    names.update(name for node in graph.nodes if _is_arbitrary(node, values) for name in node.outputs)
    for _ in range(2):  # The nodes of a damaged model may be out of order.
        for node in graph.nodes:
            if names.intersection(node.reads()) or any(_is_beyond(x, largest) for x in node.attrs.values()):
                names.update(node.outputs)
    return names


def _is_arbitrary(node: Node, values: dict[str, Any]) -> bool:
    """Return whether the node's result is undefined on these values, or is chosen by rounding alone."""
    if node.attrs.get("padding_mode") == "reflection":
        # From 2**22 on, neighbouring float32 coordinates lie a quarter of the image apart.
        return any(_is_beyond(values.get(name), 2**22) for name in node.inputs[1:])
    if node.op not in ("Cast", "CastLike") or not (node.inputs and node.outputs):
        return False
    x, y = values.get(node.inputs[0]), values.get(node.outputs[0])
    if not (_is_float(x) and isinstance(y, np.ndarray) and y.dtype.kind in "iu"):
        return False
    # ONNX does not define the cast of a float that the integer type cannot hold.
    return bool(((x <= np.iinfo(y.dtype).min - 1.0) | (x >= np.iinfo(y.dtype).max + 1.0)).any())


def _is_beyond(value: Any, largest: float) -> bool:
    if isinstance(value, float | tuple):
        value = np.array([item for item in np.ravel(np.array(value, object)) if isinstance(item, float)])
    return _is_float(value) and not (np.abs(value, dtype=np.float64) < largest).all()
