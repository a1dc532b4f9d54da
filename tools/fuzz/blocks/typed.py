"""Masks, integers and doubles, and the operators of tabular models. Each block returns an output of float32."""

from math import prod

import numpy as np

from weebill.dtypes import type_code

from .grower import Grower, Value

_TYPES = [np.dtype(name) for name in ("uint8", "int8", "int16", "uint32", "int32", "int64", "float64")]


def _whole_numbers(g: Grower, x: Value, dtype: np.dtype) -> Value:
    """Return a new input of small whole numbers in this type, on which every operation is exact."""
    values = g.rng.integers(0 if dtype.kind == "u" else -9, 10, x.shape).astype(np.float32)
    fed = g.transpose(g.input(values.T.copy()), *reversed(range(values.ndim))) if g.chance(0.3) else g.input(values)
    return g.add("Cast", fed, to=type_code(dtype))


def other_types(g: Grower, x: Value) -> Value:
    """Arithmetic, comparisons, reductions and products in another type. A mask that they make selects from x."""
    dtype = g.pick(*_TYPES)
    y, axis = _whole_numbers(g, x, dtype), g.number(0, len(x.shape) - 1)

    def constant(*shape: int) -> Value:
        return g.add("Cast", g.rng.integers(1, 8, shape), to=type_code(dtype))

    signed = dtype.name in ("int32", "int64", "float64")
    for _ in range(g.number(1, 3)):
        kind = g.pick("arithmetic", "arithmetic", *(["division", "reduction", "sum", "product"] if signed else []))
        if kind == "arithmetic":
            op = g.pick("Add", "Sub", "Mul") if dtype.itemsize > 2 else "Max" if dtype.itemsize == 1 else "Add"
            y = g.add(op, y, g.pick(constant(), constant(x.shape[-1]), constant(*x.shape[:-1], 1)))
        elif kind == "division":
            y = g.add("Mod", y, constant(x.shape[-1]), fmod=1) if g.chance(0.5) else g.add("Div", y, constant())
        elif kind == "reduction":
            y = g.add("Sub", y, g.inferred(g.pick("ReduceMax", "ReduceMin"), y, [axis]))
        elif kind == "sum":
            y = g.add("CumSum", y, axis, exclusive=g.number(0, 1), reverse=g.number(0, 1))
        else:
            y = g.add("MatMul", y, constant(x.shape[-1], x.shape[-1]), shape=x.shape)
    # No whole number, nor any quotient above, lies near this bound.
    mask = g.add(g.pick("Less", "Greater"), g.add("Cast", y, to=1), np.float32(2.0703))
    mask = g.add(g.pick("And", "Or", "Xor"), mask, g.rng.random(x.shape[-1]) < 0.5) if g.chance(0.4) else mask
    return g.add("Where", mask, x, np.float32(0.5))


def positions(g: Grower, x: Value) -> Value:
    """ArgMax or ArgMin of an input of its own, which has many ties."""
    y = _whole_numbers(g, x, np.dtype(g.pick("float32", "float32", "uint8", "int32", "float64")))
    attrs = {"axis": g.number(0, len(x.shape) - 1), "select_last_index": g.number(0, 1)}
    return g.add("Cast", g.inferred(g.pick("ArgMax", "ArgMin"), y, **attrs), to=1)


def categories(g: Grower, x: Value) -> Value:
    """Whole numbers of an input of its own, looked up among keys in no order."""
    y, keys = _whole_numbers(g, x, np.dtype("int64")), (g.rng.permutation(19)[: g.number(1, 12)] - 9).tolist()
    if g.chance(0.3):
        return g.add("ai.onnx.ml.OneHotEncoder", y, cats_int64s=keys)
    return g.add("ai.onnx.ml.LabelEncoder", y, keys_int64s=keys, values_floats=g.normal(len(keys)).tolist())


def picture(g: Grower, x: Value) -> Value:
    """A uint8 frame with its channels last, enlarged so that every interpolated value is whole."""
    height, width, channels = g.number(1, 20), g.number(1, 150), g.pick(1, 3, 4)
    frame = g.add("Cast", g.input(4 * g.rng.integers(0, 64, (1, height, width, channels)).astype(np.float32)), to=2)
    attrs = {"mode": g.pick("linear", "nearest"), "coordinate_transformation_mode": "asymmetric"}
    return g.add("Cast", g.inferred("Resize", frame, None, [1.0, 2.0, 2.0, 1.0], **attrs), to=1)


def warp(g: Grower, x: Value) -> Value:
    """An image of its own, sampled on the grid of an affine map."""
    image = g.input(g.data(1, g.pick(1, 3, 20), g.number(2, 9), g.number(2, 9)))
    size, aligned = [1, image.shape[1], g.number(2, 12), g.number(2, 12)], g.number(0, 1)
    grid = g.inferred("AffineGrid", g.input(g.normal(1, 2, 3, scale=0.6)), size, align_corners=aligned)
    attrs = {"mode": g.pick("linear", "cubic"), "padding_mode": g.pick("zeros", "reflection"), "align_corners": aligned}
    return g.add("GridSample", image, grid, shape=size, **attrs)


def support_vector_machine(g: Grower, x: Value) -> Value:
    """A scaler and a classifier, on the first few rows. Only the scores are returned."""
    features, classes = x.shape[-1], g.pick(2, 3, 5)
    rows = g.inferred("Slice", g.reshape(g.add("Tanh", x), prod(x.shape[:-1]), features), [0], [9], [0])
    rows = g.add("ai.onnx.ml.Scaler", rows, offset=g.normal(features).tolist(), scale=[0.5] * features)
    counts, pairs = g.rng.integers(1, 9, classes).tolist(), classes * (classes - 1) // 2
    scores = g.add(
        "ai.onnx.ml.SVMClassifier",
        rows,
        classlabels_ints=list(range(classes)),
        vectors_per_class=counts,
        support_vectors=g.normal(sum(counts) * features, scale=0.5).tolist(),
        coefficients=g.normal((classes - 1) * sum(counts), scale=0.5).tolist(),
        rho=g.normal(pairs).tolist(),
        kernel_type=g.pick("RBF", "POLY", "SIGMOID", "LINEAR"),
        kernel_params=[1 / features, 0.5, 2.0],
    )
    g.nodes[-1].outputs.insert(0, f"{scores.name}label")
    return scores
