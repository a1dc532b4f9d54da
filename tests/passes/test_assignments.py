"""Assignments into a tensor, as PyTorch exports them, run in compiled code and in one segment."""

import io
import warnings

import numpy as np
import pytest

import weebill
from tests.support import build, kernels_of, need, node, normal, run


def exported(function, x):
    torch = need("torch")
    module, file = type("Net", (torch.nn.Module,), {"forward": lambda _, x: function(x * 1)})(), io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        axes = {"x": dict(enumerate("abc"))}
        torch.onnx.export(module, torch.from_numpy(x), file, input_names=["x"], dynamic_axes=axes, dynamo=False)
    return weebill.load(file.getvalue())


def into_slices(x):
    x[..., -1] = 7
    x[:, 1:] = x[:, :-1] + 1
    x[:, :, [2, 0]] = x[:, :, :2] * 3
    x[:, 1:, :2] = x[:, 1:, 1:3] * 2
    return x


def under_masks(x):
    y, large = x * 0, x > 0.5
    y[large] = x[large]
    y[~large] = (-x)[~large]
    return y


@pytest.mark.parametrize("function", [into_slices, under_masks])
def test_exports_at_new_shapes(rng, function):
    model = exported(function, normal(rng, 2, 3, 4))
    operators = {each.op for each in model._engine.nodes}
    assert (
        {"weebill.Assign", "weebill.IndexGrid"} if function is into_slices else {"weebill.MaskedScatter"}
    ) <= operators
    assert "NonZero" not in operators
    for shape in (2, 3, 4), (3, 5, 6), (1, 2, 3), (4, 70, 90), (0, 2, 3), (5, 80, 30):
        x = normal(rng, *shape)
        np.testing.assert_array_equal(*model.run({"x": x}).values(), function(x.copy()))


MASKED_SCATTER = [
    node("NonZero", "mask", "found"),
    node("Transpose", "found", "places"),
    node("Shape", "places", "shape"),
    node("Gather", "shape zero", "count"),
    node("Unsqueeze", "count start", "end"),
    node("Reshape", "values flat", "listed"),
    node("Slice", "listed start end", "updates"),
    node("ScatterND", "x places updates", "y"),
]
SELECTION = [node("NonZero", "rows", "a"), node("Transpose", "a", "b"), node("GatherND", "table b", "values")]
CONSTANTS = {"zero": np.int64(0), "start": np.int64([0]), "flat": np.int64([-1])}


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize(("mask_type", "columns"), [(bool, 5), (bool, 3), (np.int32, 5)])
def test_a_masked_scatter_takes_the_selected_rows_in_order(rng, dtype, mask_type, columns):
    x, table = rng.integers(0, 99, (4, 5)).astype(dtype), rng.integers(100, 200, (9, 2, 2)).astype(dtype)
    mask, rows = (rng.random((4, columns)) < 0.6).astype(mask_type), np.arange(9) % 3 > 0
    feed = {"x": x, "mask": mask, "table": table, "rows": rows}
    model, want = build(SELECTION + MASKED_SCATTER, feed, "y", CONSTANTS), x.copy()
    want[mask.nonzero()] = table[rows].ravel()[: np.count_nonzero(mask)]
    np.testing.assert_array_equal(run(model, feed)[0], want)
    assert kernels_of(model, feed)[-1] == ("masked scatter" if (mask_type, columns) == (bool, 5) else "numpy")
    with pytest.raises(weebill.InputError, match="more elements than there are values for"):
        run(model, feed | {"rows": np.arange(9) == 8, "mask": np.ones_like(mask)})


def test_a_masked_scatter_of_no_values(rng):
    feed = {"x": normal(rng, 3), "mask": np.zeros(3, bool), "values": normal(rng, 0)}
    model = build(MASKED_SCATTER, feed, "y", CONSTANTS)
    np.testing.assert_array_equal(run(model, feed)[0], feed["x"])
    with pytest.raises(weebill.InputError, match="more elements than there are values for"):
        run(model, feed | {"mask": np.ones(3, bool)})
