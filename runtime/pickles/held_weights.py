"""The nodes that held weights in a layout of the runtime's own in format 2, and their standard forms.

Today's runtime still has these forms, and so writes format 3 through them too. Where it changes one, `version3.py` gets
a form of its own for the new node, and this one stays as it is.
"""

from . import forests, narrow_weights
from .rewriting import Form, Replacement


def _matrix(new: Replacement, *constants: str) -> narrow_weights.Matrix:
    depth, columns, bits, block = (new.attrs[name] for name in ("depth", "columns", "bits", "block"))
    return narrow_weights.Matrix(depth, columns, bits, block, new.attrs["transposed"], *constants)


def packed_matmul(new: Replacement, quantizes_input: bool, a: str, *constants: str) -> str:
    a = new.producer(a).inputs[0] if quantizes_input else a
    return narrow_weights.product(new, a, _matrix(new, *constants), quantizes_input)


def _matmul(new: Replacement, a: str, b: str) -> str:
    if (source := new.graph.producer(b, "weebill.DequantizeBits")) is not None:
        return new.add("com.microsoft.MatMulNBits", a, *source.inputs, **source.attrs)
    return new.add("MatMul", a, b)


def _suppression(new: Replacement, kept: str) -> str:
    search = new.producer(kept)
    return new.add("NonMaxSuppression", *search.inputs, **search.attrs)


FORMS: dict[str, Form] = {
    "MatMul": _matmul,
    "weebill.PackedMatMul": lambda new, *inputs: packed_matmul(new, new.attrs["rounded"], *inputs),
    "weebill.PackedGather": lambda new, indices, *parts: narrow_weights.look_up(new, indices, _matrix(new, *parts)),
    "weebill.PackedWeights": lambda new, *parts: narrow_weights.convolution_weights(
        new, _matrix(new, *parts), new.attrs["shape"]
    ),
    "weebill.Forest": forests.ensemble,
    "weebill.ListKept": _suppression,
}
