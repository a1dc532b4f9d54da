"""Products and look-ups on weights that stay packed, against the same weights as floats."""

import pickle
import tracemalloc

import numpy as np
import pytest

import weebill
from tests.support import assert_close, build, kernels_of, node, normal, one_node, run, run_peer
from weebill._kernels import stream
from weebill.dtypes import INT4, UINT4

NBITS, TABLE = "com.microsoft.MatMulNBits", "com.microsoft.GatherBlockQuantized"
# Rows, depth, columns: around the tiles' rows, the words, chunks and slabs of the depth, and each set's panels.
SIZES = [
    (1, 1, 1),
    (1, 100, 49),
    (2, 32, 7),
    (3, 47, 16),
    (4, 128, 33),
    (9, 77, 24),
    (13, 520, 40),
    (1, 2200, 13),
    (1, 40, 333),
    (14, 2200, 50),
]
RANGES = {"int4": (INT4, -8, 8), "uint4": (UINT4, 0, 16), "int8": (np.int8, -128, 128), "uint8": (np.uint8, 0, 256)}


def in_bytes(quantized, bits):
    fields = (quantized[..., None] >> np.arange(bits) & 1).astype(np.uint8)
    return np.packbits(fields.reshape(len(quantized), -1), -1, bitorder="little")


def blockwise(rng, depth, columns, bits, block, zeros=None, quantized=None):
    """MatMulNBits's constants and attributes, and the matrix that they stand for."""
    blocks = -(-depth // block)
    quantized = rng.integers(0, 2**bits, (columns, blocks * block)) if quantized is None else quantized
    scales, points = normal(rng, columns, blocks), rng.integers(0, 2**bits, (columns, blocks))
    points = {None: 0 * points + 2 ** (bits - 1), "quantized": points, "floats": np.float32(points + 0.25)}[zeros]
    given = in_bytes(points, bits) if zeros == "quantized" else points if zeros else None
    matrix = (quantized - points.repeat(block, 1)) * scales.astype(np.float64).repeat(block, 1)
    attrs = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return (in_bytes(quantized, bits).reshape(columns, blocks, -1), scales, given), attrs, matrix[:, :depth].T


@pytest.fixture(autouse=True)
def several_streams(monkeypatch):
    """The microkernels for one row are tested on any host."""
    monkeypatch.setattr(stream, "PREFERS_ONE_STREAM", False)


def rounded(a, block):
    """To 8 bits, with a scale for each block of a row."""
    sizes = np.maximum.reduceat(np.abs(a), np.arange(0, a.shape[-1], block), -1).repeat(block, -1)[..., : a.shape[-1]]
    return np.rint(a * (np.float32(127) / sizes)) * np.float64(sizes / np.float32(127))


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("block", "zeros"),
    [(32, None), (16, "quantized"), (128, "quantized"), (48, None), (64, "floats"), (8, None), (400, None)],
)
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_quantized_in_blocks(isa, rng, bits, block, zeros, level):
    for rows, depth, columns in SIZES:
        (parts, attrs, matrix), a = blockwise(rng, depth, columns, bits, block, zeros), normal(rng, rows, depth)
        bias = normal(rng, columns)
        model, feed = one_node(NBITS, a, *parts, None, bias, constant=(1, 2, 3, 5), accuracy_level=level, **attrs)
        assert_close(run(model, feed)[0], (rounded(a, block) if level and block > 8 else a) @ matrix + bias)


@pytest.mark.every_cpu
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_the_largest_sums_are_exact(isa, rng, bits):
    quantized = np.tile([[0], [2**bits - 1]], (4, 256))
    parts, attrs, matrix = blockwise(rng, 256, 8, bits, 256, quantized=quantized)
    a = np.tile(np.float32([[127], [-127]]), (3, 256))[:5]
    assert_close(run(*one_node(NBITS, a, *parts, constant=(1, 2), accuracy_level=4, **attrs))[0], a @ matrix, 1e-6)


@pytest.mark.every_cpu
@pytest.mark.parametrize("level", [0, 4])
def test_zeros_stay_zeros_and_what_is_not_finite_spoils_only_its_row(isa, rng, level):
    (parts, attrs, _), a = blockwise(rng, 64, 20, 4, 32), normal(rng, 5, 64)
    a[0], a[1, 40], a[2, 3], a[3] = 0, np.nan, np.inf, a[3] * 1e-37
    [y] = run(*one_node(NBITS, a, *parts, constant=(1, 2), accuracy_level=level, **attrs))
    assert not y[0].any() and not np.isfinite(y[1:3]).any() and np.abs(y[3]).max() < 1e-30 and np.isfinite(y[4]).all()


@pytest.mark.parametrize(("bits", "block", "zeros"), [(4, 32, None), (4, 128, "quantized"), (8, 32, None)])
def test_the_peer_rounds_alike(rng, bits, block, zeros):
    parts, attrs, _ = blockwise(rng, 256, 24, bits, block, zeros)
    a = np.float32(rng.integers(-127, 128, (3, 256)))
    a[:, ::32] = 127  # Each block's scale is then 1, whichever way a peer works it out.
    model, feed = one_node(NBITS, a, *parts, constant=(1, 2, 3), accuracy_level=4, **attrs)
    assert_close(run(model, feed)[0], run_peer(model, feed)[0])


def linear(rng, kind, shape, axis, block, has_zero):
    """DequantizeLinear's constants and attributes, and its result. Without an axis there is one scale."""
    dtype, low, high = RANGES[kind]
    sizes = () if axis is None else (shape[axis],)
    if block:
        sizes = tuple(-(-size // block) if each == axis else size for each, size in enumerate(shape))
    quantized = rng.integers(low, high, shape)
    scale = normal(rng, *sizes)
    zero = rng.integers(low, high, sizes) * has_zero

    def spread(x):
        if block:
            return x.repeat(block, axis)[: shape[0], : shape[1]]
        return x[:, None] if axis == 0 else x

    constants = {"quantized": quantized.astype(dtype), "scale": scale, "zero": np.asarray(zero).astype(dtype)}
    attrs = {"axis": axis or 0, "block_size": block}
    dequantize = node("DequantizeLinear", [*constants][: 2 + has_zero], "w", **attrs)
    return dequantize, constants, np.float32(quantized - spread(zero)) * spread(scale)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize(("block", "has_zero"), [(None, True), (0, False), (0, True), (32, False), (5, True)])
@pytest.mark.parametrize("kind", RANGES)
def test_dequantized_weights(isa, rng, kind, block, has_zero, transposed):
    for rows, depth, columns in SIZES[1:-1]:
        axis = None if block is None else transposed if block else 1 - transposed
        shape = (columns, depth) if transposed else (depth, columns)
        dequantize, constants, w = linear(rng, kind, shape, axis, block or 0, has_zero)
        feed = {"a": normal(rng, rows, depth)}
        model = build([dequantize, node("Gemm", "a w", "y", transB=transposed)], feed, "y", constants)
        assert_close(run(model, feed)[0], np.float64(feed["a"]) @ (w.T if transposed else w))
    assert kernels_of(model, feed) == [f"{kind[-1]}-bit matmul"]


@pytest.mark.parametrize(("axis", "block"), [(0, 0), (1, 4)])
def test_other_scales_are_applied_at_load(rng, axis, block):
    (dequantize, constants, w), feed = linear(rng, "int4", (12, 12), axis, block, True), {"a": normal(rng, 2, 12)}
    assert_close(run(build([dequantize, node("MatMul", "a w", "y")], feed, "y", constants), feed)[0], feed["a"] @ w)


def test_halves_give_what_their_floats_give(isa, rng):
    for rows, depth, columns in SIZES:
        w, feed = np.float16(normal(rng, depth, columns)), {"a": normal(rng, rows, depth)}
        w[0, 0], bias = 6e-8, normal(rng, columns)
        nodes = [node("Cast", "half", "w", to=1), node("Gemm", "a w bias", "y")]
        model = build(nodes, feed, "y", {"half": w, "bias": bias})
        [want] = run(build(nodes[1:], feed, "y", {"w": np.float32(w), "bias": bias}), feed)
        assert_close(run(model, feed)[0], want, 0 if depth < 500 else 1e-5)
        assert kernels_of(model, feed) == ["float16 matmul"]


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("function", ["Relu", "Tanh"])
@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (0,)])
def test_a_residual_and_a_function_join_the_step(isa, rng, shape, function, level):
    (quantized, scales, _), attrs, matrix = blockwise(rng, 64, 37, 4, 32)
    feed = {"x": normal(rng, 64, *shape[::-1]) / 30, "skip": normal(rng, *shape, 37)}
    product = node(NBITS, "a quantized scales", "p", accuracy_level=level, **attrs)
    nodes = [node("Transpose", "x", "a"), product, node("Add", "p skip", "s"), node(function, "s", "y")]
    model, a = build(nodes, feed, "y", {"quantized": quantized, "scales": scales}), feed["x"].T
    sums = (rounded(a, 32) if level else a) @ matrix + feed["skip"]
    assert_close(run(model, feed)[0], np.tanh(sums) if function == "Tanh" else np.maximum(sums, 0), 2e-5)
    assert kernels_of(model, feed)[-1:] == ["4-bit matmul"] * (0 not in shape)


@pytest.mark.parametrize("level", [0, 4])
def test_many_rows_are_cut_into_blocks(isa, rng, level):
    (parts, attrs, matrix), a = blockwise(rng, 96, 20, 4, 32, "quantized"), normal(rng, 301, 96)
    model, feed = one_node(NBITS, a, *parts, constant=(1, 2, 3), accuracy_level=level, **attrs)
    assert_close(run(model, feed)[0], (rounded(a, 32) if level else a) @ matrix)


def test_a_gemm_keeps_its_factors(rng):
    a, w, c = (np.float16(normal(rng, *shape)) for shape in [(3, 8), (8, 5), (3, 1)])
    [y] = run(*one_node("Gemm", a, w, c, constant=(1,), alpha=0.5, beta=-2.0))
    assert_close(y, np.float32(a) @ np.float32(w) / 2 - 2 * c, 1e-3)


def test_products_share_their_quantized_input(rng):
    (quantized, scales, _), attrs, _ = blockwise(rng, 32, 8, 4, 32)
    nodes = [node(NBITS, f"a quantized scales{y}", y, accuracy_level=4, **attrs) for y in "qk"]
    feed, constants = {"a": normal(rng, 1, 32)}, {"quantized": quantized, "scalesq": scales, "scalesk": -scales}
    assert sorted(kernels_of(build(nodes, feed, "q k", constants), feed)) == ["4-bit matmul"] * 2 + ["quantize blocks"]


def embedding(rng, form, count, depth, tied):
    """A model that looks rows `i` up in a table, and multiplies `a` by it too if it is `tied`; and that table."""
    nodes = [node("Gather", "w i", "rows"), node("Transpose", "w", "t"), node("MatMul", "a t", "y")]
    if form == "float16":
        constants = {"half": np.float16(normal(rng, count, depth))}
        nodes, table = [node("Cast", "half", "w", to=1), *nodes], np.float32(constants["half"])
    elif form in RANGES:
        dequantize, constants, table = linear(rng, form, (count, depth), *((1, 16) if "4" in form else (0, 0)), True)
        nodes = [dequantize, *nodes]
    else:
        (quantized, scales, zeros), attrs, matrix = blockwise(rng, depth + -depth % 16, count, form, 16, "quantized")
        constants, table = {"quantized": quantized, "scales": scales, "zeros": zeros, "shape": [count, -1]}, matrix.T
        nodes = [
            node("Reshape", "quantized shape", "flat"),
            node(TABLE, "flat i scales zeros", "rows", bits=form, block_size=16),
            node(NBITS, "a quantized scales zeros", "y", accuracy_level=4, **attrs),
        ]
    inputs = {"i": (np.int64, (None, None)), "a": (np.float32, (None, None))}
    return build(nodes, inputs, "rows y" if tied else "rows", constants), table


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("form", ["float16", *RANGES, 2, 4, 8])
def test_tables(isa, rng, form, tied):
    data, table = embedding(rng, form, 53, 43, tied)
    model, feed = weebill.load(data), {"i": np.array([[0, -1, 17], [52, 24, -53]]), "a": normal(rng, 2, table.shape[1])}
    for _ in range(2):
        got = model.run(feed)
        np.testing.assert_array_equal(got["rows"], np.float32(table)[feed["i"]])
        if tied:
            assert_close(got["y"], (rounded(feed["a"], 16) if form in (2, 4, 8) else feed["a"]) @ table.T)
        model = pickle.loads(pickle.dumps(model))
    assert "packed gather" in kernels_of(model, feed)
    for index in (53, -54):
        with pytest.raises(weebill.InputError, match=r"Gather.*out of range for an axis of size 53"):
            model.run(feed | {"i": np.array([[1, index]])})


@pytest.mark.parametrize(("form", "bits"), [("float16", 16), ("int8", 8), ("int4", 4), (4, 4)])
def test_tied_weights_are_held_once_and_never_as_floats(rng, form, bits):
    count, depth = 2400, 512
    data, _ = embedding(rng, form, count, depth, True)
    feed = {"i": np.array([[3]]), "a": normal(rng, 1, depth)}
    weebill.load(data).run(feed)  # The first load imports modules.
    tracemalloc.start()
    model = weebill.load(data)
    loading = tracemalloc.get_traced_memory()[1]
    model.run(feed)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert loading < 3 * count * depth
    assert held < (bits / 8 + 0.45) * count * depth


def test_4_bit_matrices_are_unpacked_one_at_a_time(rng):
    feed, nodes, constants = {"x0": normal(rng, 1, 512)}, [], {}
    want = np.float64(feed["x0"])
    for index in range(12):
        _, parts, w = linear(rng, ["int4", "uint4"][index % 2], (512, 512), 0, 128, True)
        constants |= {f"{name}{index}": x for name, x in parts.items()}
        nodes.append(node("DequantizeLinear", [*constants][-3:], f"w{index}", axis=0, block_size=128))
        nodes.append(node("MatMul", f"x{index} w{index}", f"x{index + 1}"))
        want = want @ w
    data = build(nodes, feed, "x12", constants)
    assert_close(run(data, feed)[0], want)
    tracemalloc.start()
    weebill.load(data)
    loading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert loading < 1.4 * len(data)


@pytest.mark.parametrize("kind", ["int4", "uint4"])
def test_large_4_bit_matrices_serve_other_readers_too(rng, kind):
    dequantize, constants, w = linear(rng, kind, (300, 256), None, 0, True)
    nodes = [dequantize, node("Transpose", "twin", "swapped"), node("DequantizeLinear", "swapped scale zero", "t")]
    data = build(nodes, {}, "w t", constants | {"twin": constants["quantized"]})
    for got, want in zip(run(data, {}), [w, w.T], strict=True):
        assert_close(got, want)
    model = weebill.load(data, outputs=["twin"])
    assert model.outputs[0].shape == w.shape
    np.testing.assert_array_equal(model.run({})["twin"], constants["quantized"])

    feed = {"a": normal(rng, 2, 300), "scale": np.float32(2) * constants["scale"]}
    data = build([dequantize, node("MatMul", "a w", "y")], feed, "y", constants)
    assert_close(run(data, feed)[0], 2 * feed["a"] @ w)


@pytest.mark.parametrize("kind", ["float16", "int8", "uint8"])
@pytest.mark.parametrize(
    ("shape", "size"), [((67, 111, 3, 3), 5), ((67, 111, 3, 3), 17), ((250, 263, 1, 1), 3), ((100, 134, 5), 1000)]
)
def test_large_convolutions_expand_their_weights_in_each_run(isa, rng, shape, size, kind):
    """The sizes call for the direct method, and for each of Winograd's."""
    if kind == "float16":
        constants = {"half": np.float16(normal(rng, *shape))}
        first, w = node("Cast", "half", "w", to=1), np.float32(constants["half"])
    else:
        first, constants, w = linear(rng, kind, (shape[0], np.prod(shape[1:])), 0, 0, kind == "uint8")
        constants["quantized"], w = constants["quantized"].reshape(shape), w.reshape(shape)
    feed, bias = {"x": normal(rng, 1, shape[1], *[size] * (len(shape) - 2))}, {"bias": normal(rng, shape[0])}
    nodes = [node("Conv", "x w bias", "sums", auto_pad="SAME_UPPER"), node("Relu", "sums", "y")]
    [want] = run(build(nodes, feed, "y", bias | {"w": w}), feed, threads=1)
    model = weebill.load(build([first, *nodes], feed, "y", bias | constants), threads=1)
    assert_close(model.run(feed)["y"], want)
    assert_close(pickle.loads(pickle.dumps(model)).run(feed)["y"], want)
    if len(shape) == 4:
        assert "expand weights" in kernels_of(model, feed)
        assert model._engine.weights.nbytes < (0.75 if kind == "float16" else 0.4) * w.nbytes


def test_only_one_large_layer_is_expanded_at_a_time(rng):
    feed, half = {"x": normal(rng, 1, 704, 2, 2)}, np.float16(normal(rng, 704, 704, 3, 3))
    nodes = [node("Cast", f"half{index}", f"w{index}", to=1) for index in range(2)]
    nodes += [node("Conv", "x w0", "t", pads=[1] * 4), node("Conv", "t w1", "y", pads=[1] * 4)]
    model = weebill.load(build(nodes, feed, "y", {"half0": half, "half1": half[::-1]}), threads=1)
    model.run(feed)
    assert 2 * half.nbytes < model.stats().arena_bytes < 3 * half.nbytes


def test_a_wrong_input_is_refused(rng):
    parts, attrs, _ = blockwise(rng, 32, 8, 4, 32)
    for level in (0, 4):
        with pytest.raises(weebill.InputError, match="cannot multiply 2x31 by weights of 32 rows"):
            run(*one_node(NBITS, normal(rng, 2, 31), *parts, constant=(1, 2), accuracy_level=level, **attrs))
    with pytest.raises(weebill.WeebillError, match="does not fit K, N"):
        weebill.load(one_node(NBITS, normal(rng, 2, 32), *parts, constant=(1, 2), **attrs | {"N": 9})[0])


@pytest.mark.parametrize("one_stream", [False, True])
@pytest.mark.parametrize(("bits", "block", "zeros"), [(4, 32, None), (8, 128, None), (8, 64, "quantized")])
def test_a_quantized_row_does_not_depend_on_the_other_rows(isa, rng, monkeypatch, one_stream, bits, block, zeros):
    monkeypatch.setattr(stream, "PREFERS_ONE_STREAM", one_stream)
    (parts, attrs, _), a = blockwise(rng, 256, 200, bits, block, zeros), normal(rng, 15, 256)
    results = [
        run(*one_node(NBITS, a[:rows], *parts, constant=(1, 2, 3), accuracy_level=4, **attrs))[0]
        for rows in (15, 1, 2, 4, 7)
    ]
    for y in results:
        np.testing.assert_array_equal(y, results[0][: len(y)])


@pytest.mark.parametrize("odd", [2**-20, 2**-25, 2**16, 1 + 2**-11], ids=["subnormal", "tiny", "huge", "long"])
@pytest.mark.parametrize("bits", [2, 4])
def test_scales_are_held_as_float16_only_if_that_loses_nothing(isa, rng, bits, odd):
    columns, depth = 150, 64
    (values, scales, zeros), attrs, matrix = blockwise(rng, depth, columns, bits, 32, "quantized")
    narrow = np.float32(np.float16(scales))
    narrow[7] = odd
    matrix = np.rint(matrix / scales.repeat(32, 1).T) * narrow.repeat(32, 1).T
    nodes = [
        node("Reshape", "values shape", "flat"),
        node(TABLE, "flat i scales zeros", "rows", bits=bits, block_size=32),
        node(NBITS, "a values scales zeros", "y", accuracy_level=4, **attrs),
    ]
    constants = {"values": values, "scales": narrow, "zeros": zeros, "shape": [columns, -1]}
    model = weebill.load(
        build(nodes, {"i": (np.int64, (None,)), "a": (np.float32, (None, depth))}, "rows y", constants)
    )
    for rows in (1, 9):
        feed = {"i": np.arange(columns), "a": normal(rng, rows, depth)}
        got, want = model.run(feed), rounded(feed["a"], 32) @ matrix
        np.testing.assert_array_equal(got["rows"], np.float32(matrix.T))
        assert_close(got["y"] / np.abs(narrow).max(1), want / np.abs(narrow).max(1))
        model = pickle.loads(pickle.dumps(model))
