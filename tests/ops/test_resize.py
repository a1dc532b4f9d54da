import numpy as np
import pytest

import weebill
from tests.support import assert_close, kernels_of, normal, one_node, run, run_op, run_peer

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


def resize(x, scales=None, sizes=None, transform="half_pixel", **attrs):
    scales, sizes = scales and np.array(scales, np.float32), sizes and np.array(sizes, np.int64)
    x = np.asarray(x, np.float32)
    return run_op("Resize", x, None, scales, sizes, coordinate_transformation_mode=transform, **attrs)


def test_nearest_indices_are_exact():
    got = resize(range(26), sizes=[64], transform="asymmetric", nearest_mode="floor")
    assert got.tolist() == [i * 26 // 64 for i in range(64)]
    assert resize(range(4), scales=[2], nearest_mode="floor").tolist() == [0, 0, 0, 1, 1, 2, 2, 3]


def test_linear_to_one_element():
    for transform, want in ("half_pixel", 4.5), ("pytorch_half_pixel", 0), ("align_corners", 0):
        assert resize(range(10), sizes=[1], transform=transform, mode="linear").tolist() == [want]


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 33, 3, 2), (1, 5, 7), (1, 2, 2, 3, 2)])
def test_whole_factors_repeat(isa, rng, shape):
    x = want = normal(rng, *shape)
    factors = [2, 3, 1][: x.ndim - 2]
    for axis, factor in enumerate(factors):
        want = want.repeat(factor, 2 + axis)
    np.testing.assert_array_equal(resize(x, scales=[1, 1, *factors]), want)


@pytest.mark.parametrize("inner", [1, 3, 16, 70])
def test_linear_against_interpolation(isa, rng, inner):
    x = normal(rng, 2, 9, inner)
    want = np.apply_along_axis(lambda line: np.interp(np.linspace(0, 8, 14), range(9), line), 1, x)
    assert_close(resize(x, sizes=[2, 14, inner], transform="align_corners", mode="linear"), want)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transform", [*TRANSFORMS, "tf_crop_and_resize"])
def test_as_onnx_runtime(rng, mode, transform):
    roi = np.array([0, 0, 0.13, -0.21, 1, 1, 0.83, 1.17], np.float32) if transform.startswith("tf") else None
    for trial, size in enumerate([(20, 16), (6, 4), (10, 26), (4, 32)]):
        x = normal(rng, 2, 3, 13, 11)
        attrs = {"mode": mode, "coordinate_transformation_mode": transform, "extrapolation_value": 7.0}
        if mode == "cubic":
            attrs |= {"exclude_outside": trial % 2, "cubic_coeff_a": -0.5}
        if mode != "nearest" and transform == "half_pixel":
            attrs["antialias"] = trial % 2
        if mode == "nearest" and transform != "align_corners":
            attrs["nearest_mode"] = ["floor", "ceil", "round_prefer_ceil", "round_prefer_floor"][trial]
        model, feed = one_node("Resize", x, roi, None, np.array([2, 3, *size]), constant=(1, 3), **attrs)
        want = run_peer(model, feed)[0]
        assert_close(run(model, feed)[0], want)
        assert "numpy" not in kernels_of(model, feed)
        assert_close(run_op("Resize", x.astype(np.float64), roi, None, np.array([2, 3, *size]), **attrs), want)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("op", "opset", "scales"), [("Upsample", 9, [2, 1.5]), ("Resize", 10, [0.6, 2.5])])
def test_old_forms_as_onnx_runtime(rng, mode, op, opset, scales):
    model, feed = one_node(op, normal(rng, 1, 2, 7, 6), np.array([1, 1, *scales], np.float32), opset=opset, mode=mode)
    assert_close(run(model, feed)[0], run_peer(model, feed)[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"scales": [2]}, "with 2 values"), ({"scales": [1, -1]}, "positive"), ({"sizes": [2, -3]}, "impossible")],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(weebill.InputError, match=message):
        resize(np.ones((2, 2)), **arguments)


def test_scales_that_do_not_give_a_whole_size():
    for rounding in "floor", "ceil":
        assert resize(range(7), [0.5], None, "half_pixel_symmetric", nearest_mode=rounding).tolist() == [1, 3, 5]
    attrs = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    cropped = run_op("Resize", np.arange(9, dtype=np.float32), np.float32([0.25, 0.75]), np.float32([0.6]), **attrs)
    assert_close(cropped, np.float32([2, 3, 4, 5, 6]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.float32])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_pictures_in_any_layout_stay_in_compiled_code(isa, rng, dtype, mode):
    """Where an interpolated integer lies half-way between two, it may be rounded to either."""
    cases = [((1, 21, 37, 3), (1, 17, 290, 3)), ((2, 3, 9, 1100), (2, 3, 18, 500)), ((1, 5, 6, 20), (1, 7, 4, 20))]
    for shape, sizes in [*cases, ((2, 3, 4, 5, 2), (3, 2, 4, 9, 2)), ((70,), (1500,))]:
        x, attrs = rng.integers(0, 256, shape).astype(dtype), {"mode": mode, "antialias": int(mode == "cubic")}
        model, feed = one_node("Resize", x, None, None, np.array(sizes), constant=[3], **attrs)
        want, (got,) = run_op("Resize", x.astype(np.float64), None, None, np.array(sizes), **attrs), run(model, feed)
        assert got.dtype == dtype and "numpy" not in kernels_of(model, feed)
        if dtype != np.float32:
            want = want.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-3 if dtype == np.float32 else 0.501)
