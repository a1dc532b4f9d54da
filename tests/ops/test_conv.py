"""Conv and ConvTranspose against loops over the kernel's positions."""

from itertools import product

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, kernels_of, node, normal, one_node, run, run_op, run_peer
from weebill.lowering.winograd_blocks import SLICE, Blocks

CHANNELS = [1, 3, 7, 15, 16, 17, 33, 50]


def convolve(x, w, b, strides, dilations, pads, group):
    count = x.ndim - 2
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *zip(pads[:count], pads[count:], strict=True)])
    size = [(x.shape[2 + a] - (w.shape[2 + a] - 1) * dilations[a] - 1) // strides[a] + 1 for a in range(count)]
    y = np.zeros((len(x), group, len(w) // group, *size))
    for k in product(*map(range, w.shape[2:])):
        part = x[(..., *[slice(k[a] * dilations[a], None, strides[a]) for a in range(count)])]
        part = part[(..., *map(slice, size))].reshape(len(x), group, -1, *size)
        y += np.einsum("ngc...,gmc->ngm...", part, w[(..., *k)].reshape(group, len(w) // group, -1))
    return y.reshape(len(x), -1, *size) + (0 if b is None else b.reshape(-1, *[1] * count))


def deconvolve(x, w, b, strides, dilations, pads, group, output_padding):
    """By the definition that the kernel avoids: insert zeros, and convolve with the flipped kernel."""
    count = x.ndim - 2
    spread = np.zeros((*x.shape[:2], *[(n - 1) * s + 1 for n, s in zip(x.shape[2:], strides, strict=True)]))
    spread[(..., *[slice(None, None, s) for s in strides])] = x
    w = np.flip(w, tuple(range(2, w.ndim))).reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
    w = w.reshape(-1, *w.shape[2:])
    spans = [(k - 1) * d for k, d in zip(w.shape[2:], dilations, strict=True)]
    y = convolve(spread, w, b, [1] * count, dilations, [*spans, *np.add(spans, output_padding)], group)
    return y[(..., *[slice(pads[a], y.shape[2 + a] - pads[count + a]) for a in range(count)])]


def random_case(rng, count, transposed):
    def each(low, high, n=count):
        return rng.integers(low, high + 1, n).tolist()

    kernel, dilations = each(1, 3 if count == 3 else 4), each(1, 2)
    attrs = {"strides": each(1, 3), "dilations": dilations, "pads": each(0, 2, 2 * count)}
    form = rng.integers(4)
    group = [1, 1, int(rng.integers(2, 4)), int(rng.choice(CHANNELS))][form]
    in_channels, out_channels = (1, 1) if form == 3 else rng.choice(CHANNELS[: 8 if count < 3 else 4], 2)
    if transposed:
        attrs["output_padding"] = [int(rng.integers(s)) for s in attrs["strides"]]
        size, w = each(5, [20, 7, 5][count - 1]), normal(rng, group * in_channels, out_channels, *kernel)
    else:
        size = [(k - 1) * d + n for k, d, n in zip(kernel, dilations, each(1, [40, 10, 4][count - 1]), strict=True)]
        w = normal(rng, group * out_channels, in_channels, *kernel)
    bias = normal(rng, group * out_channels) if rng.integers(3) else None
    return normal(rng, rng.integers(1, 3), group * in_channels, *size), w, bias, {**attrs, "group": group}


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(("op", "reference"), [("Conv", convolve), ("ConvTranspose", deconvolve)])
def test_random_attributes(isa, rng, count, op, reference):
    for trial in range(16):
        x, w, b, attrs = random_case(rng, count, op == "ConvTranspose")
        got = run_op(op, x, w, b, constant=(1, 2) if trial % 4 else (), threads=1 + trial % 3, **attrs)
        assert_close(got, reference(x, w, b, **attrs))


@pytest.mark.parametrize(("op", "reference"), [("Conv", convolve), ("ConvTranspose", deconvolve)])
def test_float64(rng, op, reference):
    for count in (1, 2, 2, 3):
        x, w, b, attrs = random_case(rng, count, op == "ConvTranspose")
        x, w, b = (None if a is None else a.astype(np.float64) for a in (x, w, b))
        assert_close(run_op(op, x, w, b, **attrs), reference(x, w, b, **attrs), 1e-12)


def test_every_edge_of_the_gemm_tile(isa, rng):
    for rows, columns in zip(
        [*range(1, 18), 25], [1, 3, 4, 5, 8, 9, 12, 13, 16, 17, 24, 25, 32, 33, 48, 49, 64, 97], strict=True
    ):
        for depth in (1, 4, 7):
            x, w, b = normal(rng, 1, depth, rows), normal(rng, columns, depth, 1), normal(rng, columns)
            assert_close(run_op("Conv", x, w, b, constant=(1, 2)), convolve(x, w, b, [1], [1], [0, 0], 1))


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2), (2, 1)])
def test_every_edge_of_the_depthwise_microkernels(isa, rng, size, stride):
    for width, channels in zip([1, 3, 4, 5, 7, 8, 9, 12, 13, 17, 6, 15, 33], [*CHANNELS, 8, 24, 9, 5, 19], strict=True):
        x, w, b = (
            normal(rng, 1, channels, 5, width * stride),
            normal(rng, channels, 1, size, size),
            normal(rng, channels),
        )
        attrs = {"strides": [stride] * 2, "dilations": [1, 1], "pads": [size // 2] * 4, "group": channels}
        assert_close(run_op("Conv", x, w, b, constant=(1, 2), **attrs), convolve(x, w, b, **attrs))


@pytest.mark.parametrize(
    ("shape", "out_channels", "pads"),
    [
        ((1, 16, 13, 14), 8, [1, 1, 1, 1]),
        ((2, 17, 18, 19), 24, [0, 0, 0, 0]),
        ((1, 24, 3, 61), 50, [1, 2, 1, 0]),
        ((1, 33, 41, 16), 64, [5, 1, 6, 1]),
        ((1, 65, 7, 7), 70, [1, 1, 1, 1]),  # the small tile
        ((1, 100, 14, 13), 75, [1, 1, 1, 1]),  # weights that are transformed as they are multiplied
        ((2, 130, 8, 9), 129, [1, 0, 1, 1]),  # both
    ],
)
def test_winograd(isa, rng, shape, out_channels, pads):
    x, w, b = normal(rng, *shape), normal(rng, out_channels, shape[1], 3, 3), normal(rng, out_channels)
    model, feed = one_node("Conv", x, w, b, constant=(1, 2), pads=pads)
    assert "winograd" in kernels_of(model, feed)[-1]
    results = [run(model, feed, threads=threads)[0] for threads in (1, 3)]
    assert_close(results[0], convolve(x, w, b, [1, 1], [1, 1], pads, 1), 2e-5)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(("in_channels", "out_channels"), [(32, 16), (128, 96)])
def test_winograd_holds_its_weights_once_and_exactly(isa, rng, in_channels, out_channels):
    w = normal(rng, out_channels, in_channels, 3, 3)
    model = weebill.load(one_node("Conv", normal(rng, 1, in_channels, 1, 1), w, constant=(1,), pads=[1] * 4)[0])
    for size in (20, 8, 2):
        model.run({"x0": normal(rng, 1, in_channels, size, size)})
    assert model._engine.weights.nbytes == w.nbytes
    np.testing.assert_array_equal(model._engine.weights.arrays()["x1"], w)


def test_the_direct_method_serves_where_winograd_would_pass_the_memory_limit(rng):
    x, w = normal(rng, 1, 64, 16, 16), normal(rng, 64, 64, 3, 3)
    model, feed = one_node("Conv", x, w, constant=(1,), pads=[1] * 4)
    assert "winograd" in kernels_of(weebill.load(model, threads=1, memory_limit=4 << 20), feed)[-1]
    limited = weebill.load(model, threads=1, memory_limit=600_000)
    assert_close(limited.run(feed)["y0"], convolve(x, w, None, [1, 1], [1, 1], [1] * 4, 1))
    assert "gemm" in kernels_of(limited, feed)[-1]


@pytest.mark.parametrize(
    "parts",
    [[(24, 8), (24, 4), (24, 2), (24, 1)], [(20, 2)], [(17, 4)], [(5, 1), (40, 2), (3, 1)], [(33, 3), (36, 12)]],
)
@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [1, 1, 0, 2], [0, 1, 1, 1]])
@pytest.mark.parametrize("sliced", [False, True])
def test_winograd_after_upsampling(isa, rng, parts, pads, sliced, monkeypatch):
    """Each part is its channels and its factor. The microkernel leaves out the products that the repeats make zero."""
    monkeypatch.setattr("weebill.lowering.conv.SMALL_CACHE", 1 << 30)
    monkeypatch.setattr(
        "weebill.lowering.conv.cheapest_blocks",
        lambda layer, *_: Blocks(sliced, SLICE * (sliced and layer.can_resume), 2 * layer.mr),
    )
    size = np.lcm.reduce([factor for _, factor in parts])
    height, width = size * (1 + 13 // size), size * (1 + 17 // size)
    feed = {f"x{i}": normal(rng, 1, c, height // f, width // f) for i, (c, f) in enumerate(parts)}
    constants = {f"s{i}": np.float32([1, 1, f, f]) for i, (_, f) in enumerate(parts)}
    x = np.concatenate([a.repeat(f, 2).repeat(f, 3) for a, (_, f) in zip(feed.values(), parts, strict=True)], 1)
    for out_channels in 12, 50:
        w = constants["w"] = normal(rng, out_channels, x.shape[1], 3, 3)
        nodes = [node("Resize", [f"x{i}", "", f"s{i}"], f"u{i}", mode="nearest") for i in range(len(parts))]
        nodes += [node("Concat", [n.outputs[0] for n in nodes], "u", axis=1), node("Conv", "u w", "y", pads=pads)]
        assert_close(
            run(build(nodes, feed, "y", constants), feed)[0], convolve(x, w, None, [1, 1], [1, 1], pads, 1), 2e-5
        )


@pytest.mark.parametrize(
    ("shape", "out_channels", "kernel"),
    [
        ((1, 5, 131), 3, [4]),
        ((2, 24, 9, 11), 1, [2, 2]),
        ((1, 3, 2, 433), 9, [3, 2]),
        ((1, 7, 30, 24), 17, [2, 1]),
        ((2, 2, 4, 5, 6), 5, [2, 3, 3]),
        ((1, 1, 70), 2, [35]),
    ],
)
def test_a_deconvolution_whose_kernel_is_its_stride(isa, rng, shape, out_channels, kernel):
    """On an input in ONNX's layout, and on one that a convolution has left channels-last."""
    count = len(kernel)
    x, w = normal(rng, *shape), normal(rng, shape[1], out_channels, *kernel)
    for b in normal(rng, out_channels), None:
        want = deconvolve(x, w, b, kernel, [1] * count, [0] * 2 * count, 1, [0] * count)
        model, feed = one_node("ConvTranspose", x, w, b, constant=(1, 2), strides=kernel)
        assert kernels_of(model, feed) == ["planar deconvolution"]
        assert_close(run(model, feed, threads=2)[0], want)
    same = np.eye(shape[1], dtype=np.float32).reshape(shape[1], shape[1], *[1] * count)
    nodes = [node("Conv", "x same", "a"), node("ConvTranspose", "a w", "y", strides=kernel)]
    assert_close(run(build(nodes, {"x": x}, "y", {"same": same, "w": w}), {"x": x})[0], want)


@pytest.mark.parametrize("out_channels", [1, 2, 4, 6, 8, 12, 20, 24])
def test_narrow_products_share_their_vectors(isa, rng, out_channels):
    for in_channels, size in (4, 3), (6, 9), (16, 21):
        x, w, b = (
            normal(rng, 1, in_channels, 5, size),
            normal(rng, out_channels, in_channels, 2, 2),
            normal(rng, out_channels),
        )
        assert_close(run_op("Conv", x, w, b, constant=(1, 2)), convolve(x, w, b, [1, 1], [1, 1], [0] * 4, 1))


@pytest.mark.parametrize(("in_channels", "taps"), [(4100, 1), (700, 7), (48, 90)])
def test_deep_products_go_in_blocks(isa, rng, in_channels, taps):
    x, w, b = normal(rng, 1, in_channels, 2 * taps + 9), normal(rng, 50, in_channels, taps), normal(rng, 50)
    assert_close(run_op("Conv", x, w, b, constant=(1, 2), dilations=[2]), convolve(x, w, b, [1], [2], [0, 0], 1))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_auto_pad_as_onnx_runtime(rng, op, auto_pad):
    x, w = normal(rng, 1, 4, 9, 10), normal(rng, 4, 4, 4, 3)
    model, feed = one_node(op, x, w, constant=(1,), auto_pad=auto_pad, strides=[2, 2])
    assert_close(run(model, feed)[0], run_peer(model, feed)[0])


def floats(values, *shape):
    return np.array(values, np.float32).reshape(shape)


@pytest.mark.parametrize(
    ("attrs", "want"),
    [
        ({}, [1, 1, 3, 2, 5, 3, 3]),
        ({"auto_pad": "SAME_UPPER"}, [1, 1, 3, 2, 5, 3]),
        ({"auto_pad": "SAME_LOWER"}, [1, 3, 2, 5, 3, 3]),
        ({"output_shape": [6]}, [1, 3, 2, 5, 3, 3]),
        ({"output_shape": [1, 1, 6]}, [1, 3, 2, 5, 3, 3]),
    ],
)
def test_which_end_a_deconvolution_crops(attrs, want):
    got = run_op("ConvTranspose", floats([1, 2, 3], 1, 1, 3), np.ones((1, 1, 3), np.float32), strides=[2], **attrs)
    assert got.ravel().tolist() == want


def test_deconvolutions_that_other_runtimes_got_wrong():
    def ones(*shape):
        return np.ones(shape, np.float32)

    got = run_op(
        "ConvTranspose", floats(range(2, 6), 1, 1, 2, 2), floats(range(2, 11), 1, 1, 3, 3), auto_pad="SAME_UPPER"
    )
    assert got.ravel().tolist() == [49, 63, 91, 105]

    got = run_op("ConvTranspose", floats(range(9), 1, 1, 3, 3), ones(1, 2, 3, 3), strides=[3, 2], output_shape=[10, 8])
    assert got.shape == (1, 2, 10, 8)
    assert got[0, 0, 8].tolist() == [6, 6, 13, 7, 15, 8, 8, 0]
    assert not got[:, :, 9].any()

    attrs = {"strides": [2, 1], "dilations": [3, 1], "pads": [4, 2, 4, 2]}
    assert run_op("ConvTranspose", ones(1, 1, 50, 50), ones(1, 3, 3, 5), **attrs).shape == (1, 3, 97, 50)

    attrs = {"dilations": [2, 2], "pads": [3] * 4, "output_padding": [1, 1]}
    got = run_op("ConvTranspose", ones(1, 1, 6, 6) / 2, ones(1, 3, 2, 2), **attrs)
    np.testing.assert_array_equal(got, np.full((1, 3, 3, 3), 2, np.float32), strict=True)

    got = run_op("ConvTranspose", floats(range(1, 5), 1, 2, 2), ones(2, 2, 1), floats([10, 20, 30, 40], 4), group=2)
    assert got.ravel().tolist() == [11, 12, 21, 22, 33, 34, 43, 44]


def test_an_empty_batch(rng):
    assert run_op("Conv", normal(rng, 0, 3, 5, 5), normal(rng, 4, 3, 3, 3), constant=(1,)).shape == (0, 4, 3, 3)


@pytest.mark.parametrize(
    ("x", "w", "attrs", "message"),
    [
        ((1, 4, 8, 8), (2, 3, 3, 3), {}, r"input has 4 channels, but its weights expect 3 \(input shape 1x4x8x8\)"),
        ((1, 3, 2, 8), (2, 3, 3, 3), {}, "too small for a kernel of 3x3"),
        ((1, 3, 8), (2, 3, 3, 3), {}, "does not fit weights"),
        ((1, 6, 8, 8), (3, 3, 3, 3), {"group": 2}, "do not split into 2 groups"),
        ((1, 3, 8, 8), (2, 3, 3, 3), {"strides": [0, 1]}, "strides must be"),
        ((1, 3, 8, 8), (2, 3, 3, 3), {"pads": [1, 1]}, "pads has 2 values"),
        ((1, 3, 8, 8), (2, 3, 3, 3), {"kernel_shape": [2, 2]}, "kernel_shape is"),
    ],
)
def test_shapes_that_do_not_fit(rng, x, w, attrs, message):
    with pytest.raises(weebill.WeebillError, match=f'Conv "y0": .*{message}'):
        run_op("Conv", normal(rng, *x), normal(rng, *w), constant=(1,), **attrs)


@pytest.mark.parametrize(
    ("size", "dilations", "pads"),
    [
        ((9, 11), [6, 12], [6, 12, 6, 12]),
        ((7, 7), [5, 5], [5, 0, 5, 10]),
        ((20,), [18], [18, 18]),
        ((1, 1), [2, 2], [2] * 4),
    ],
)
def test_taps_in_the_padding_are_left_out(rng, isa, size, dilations, pads):
    x, weights, bias = normal(rng, 2, 40, *size), normal(rng, 37, 40, *[3] * len(size)), normal(rng, 37)
    want = run_op("Conv", *[part.astype(np.float64) for part in (x, weights, bias)], dilations=dilations, pads=pads)
    for constant in ((1, 2), ()):
        model, feed = one_node("Conv", x, weights, bias, constant=constant, dilations=dilations, pads=pads)
        assert_close(run(model, feed)[0], want)
    assert sum(step.flops for step in weebill.load(model)._engine.profile(feed)) < 0.6 * 2 * want.size * weights[0].size
