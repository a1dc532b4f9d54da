"""Writes what a release must keep loading: `python -m tests.released.write FOLDER`, with that release installed."""

import pickle
import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import weebill
import weebill.ort
from tests.released.program import packed_tables, surface, unpacked_tables

rng = np.random.default_rng(1)


class Net:
    """Builds a model of the input x, 1x16x4x4."""

    def __init__(self):
        self.nodes, self.constants = [], []

    def __call__(self, op, *inputs, outputs=1, **attrs):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        made = [f"t{len(self.nodes)}.{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, names, made, **attrs))
        return made[0] if outputs == 1 else made

    def constant(self, value):
        array = np.asarray(value, "f" if isinstance(value, float) else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def rounded(self, x, scale, zero):
        return self("DequantizeLinear", self("QuantizeLinear", x, scale, zero), scale, zero)

    def weights(self, *shape, axis, dtype=np.int8):
        zeros = np.full(shape[axis], 0 if dtype == np.int8 else 120, dtype)
        return self("DequantizeLinear", codes(*shape, dtype=dtype), scales(shape[axis]), zeros, axis=axis)

    def model(self, outputs, opset=21):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 16, 4, 4])
        infos = [helper.make_empty_tensor_value_info(name) for name in outputs]
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1), helper.make_opsetid(ML, 5)]
        graph = helper.make_graph(self.nodes, "net", [x], infos, self.constants)
        return helper.make_model(graph, opset_imports=opsets, producer_name="write").SerializeToString()


def floats(*shape):
    return rng.standard_normal(shape, dtype="f") / 4


def codes(*shape, dtype=np.int8):
    return rng.integers(0, 256, shape).astype(dtype)


def scales(*shape):
    return rng.uniform(0.002, 0.004, shape).astype("f")


def convolutions(n):
    def conv():
        return n("Conv", "x", floats(1, 16, 1, 1), strides=[2, 2])

    names = (
        "Relu HardSwish Sigmoid Tanh Mish Softplus Erf Exp Neg Sign Floor Ceil Round Sin Cos LeakyRelu Elu Selu Gelu"
    )
    ys = [n(op, conv()) for op in [*names.split(), "HardSigmoid"]]
    ys += [n(op, n("Abs", conv())) for op in ("Log", "Sqrt", "Reciprocal")]
    ys += [n("Gelu", conv(), approximate="tanh"), n("Mul", y := conv(), n("Sigmoid", n("Mul", y, 1.7)))]
    ys += [n("Sub", 2.0, n("Mul", n("Clip", conv(), -0.1, 0.2), 3.0))]
    return n.model([*ys, n("Relu", n("ConvTranspose", "x", floats(16, 1, 2, 2), floats(1), strides=[2, 2]))])


def transformer(n):
    def over_root(x):
        return n("Div", x, n("Sqrt", n("Add", n("ReduceMean", n("Pow", x, 2.0), axes=[-1]), 1e-5)))

    normal = n("Add", n("Mul", over_root(n("Sub", "x", n("ReduceMean", "x", axes=[-1]))), floats(4)), floats(4))
    scores = n("Add", n("Div", n("MatMul", normal, "x"), 2.0), floats(4, 4))
    flat = n("Softmax", n("MatMul", "x", normal), axis=3)
    ys = [n("MatMul", n("Softmax", scores, axis=-1), "x"), n("MatMul", flat, "x"), over_root("x")]
    ys += [n("Softmax", "x", axis=2), n("LogSoftmax", "x", axis=1), n("Mul", "x", n("HardSigmoid", "x", alpha=0.3))]
    return n.model(ys, opset=11)


def static(n):
    x, zero = n.rounded("x", 0.01, np.int8(-3)), np.uint8(100)
    scaled = n.rounded(n("Mul", "x", floats(16, 1, 1)), 0.005, zero)
    rows = n.rounded(n("Reshape", "x", [16, 16]), 0.01, zero)
    ys = [
        x,
        n("Relu", n("Conv", x, n.weights(16, 16, 3, 3, axis=0), floats(16))),
        n("Conv", scaled, n.weights(4, 16, 1, 1, axis=0, dtype=np.uint8)),
        n("ConvTranspose", x, n.weights(16, 2, 2, 2, axis=1), group=2),
        n("MatMul", rows, n.weights(16, 5, axis=1, dtype=np.uint8)),
        n("Gemm", rows, n.weights(5, 16, axis=0), floats(5), transB=1),
        n.rounded(n("Sigmoid", n.rounded("x", 0.02, zero)), 0.004, np.uint8(0)),
        n.rounded("x", 0.001, np.int16(7)),
    ]
    return n.model(ys)


def dynamic(n):
    def layer(op, x, weights, by_channel, zeros):
        q, scale, zero = n("DynamicQuantizeLinear", x, outputs=3)
        return n("Mul", n("Cast", n(op, q, weights, zero, zeros), to=1), n("Mul", scale, by_channel))

    rows = n("Reshape", "x", [16, 16])
    fed_scales = n("Mul", n("ReduceMax", "x", keepdims=0), scales(3))
    ys = [
        n("Relu", layer("ConvInteger", "x", codes(4, 16, 1, 1), scales(4, 1, 1), np.int8(0))),
        layer("MatMulInteger", rows, codes(16, 5, dtype=np.uint8), scales(5), codes(5, dtype=np.uint8)),
        n("MatMulNBits", rows, codes(3, 1, 8, dtype=np.uint8), fed_scales, K=16, N=3, block_size=16, domain=MICROSOFT),
    ]
    return n.model(ys)


def half(n):
    y = n("Relu", n("Conv", n("Cast", "x", to=10), floats(2, 16, 1, 1).astype(np.float16)))
    return n.model([y])


def int8_chain(n):
    def conv(x):
        return n.rounded(n("Conv", x, n.weights(16, 16, 1, 1, axis=0)), 0.01, np.uint8(120))

    first = conv(n.rounded("x", 0.01, np.int8(-3)))
    gate = n.rounded(n("Sigmoid", conv(first)), 0.004, np.uint8(0))
    total = n.rounded(n("Relu", n("Add", first, conv(first))), 0.02, np.uint8(0))
    joined = n.rounded(
        n("Concat", n.rounded(n("Mul", gate, total), 0.01, np.uint8(5)), first, axis=2), 0.02, np.int8(0)
    )
    last = conv(n("MaxPool", joined, kernel_shape=[2, 2]))
    return n.model([last, n("GlobalAveragePool", conv(last))])


def narrow(n):
    def dequantized(shape, scale, axis, dtype, **attrs):
        return n(
            "DequantizeLinear",
            codes(*shape, dtype=dtype),
            scales(*scale),
            codes(*scale, dtype=dtype),
            axis=axis,
            **attrs,
        )

    def bits(count, **attrs):
        parts = codes(5, 2, 2 * count, dtype=np.uint8), scales(5, 2), codes(5, -(-count // 4), dtype=np.uint8)
        return n("MatMulNBits", rows, *parts, K=32, N=5, bits=count, block_size=16, domain=MICROSOFT, **attrs)

    rows = n("Reshape", "x", [8, 32])
    places, table = n("ArgMax", n("Reshape", "x", [64, 4]), axis=1), dequantized((7, 32), (7,), 0, np.int8)
    n.constants.append(helper.make_tensor("int4", TensorProto.INT4, [32, 5], rng.integers(-8, 8, 160)))
    halves = n("Cast", floats(7, 32).astype(np.float16), to=1)
    image = n("Tile", "x", [1, 4, 1, 1])
    ys = [bits(2), bits(4, accuracy_level=4), bits(8), n("MatMul", rows, dequantized((32, 5), (5,), 1, np.uint8))]
    ys += [n("MatMul", rows, n("DequantizeLinear", "int4", scales(3, 5), axis=0, block_size=12))]
    ys += [y for w in (table, halves) for y in (n("Gather", w, places), n("Gemm", rows, w, transB=1))]
    ys += [
        n("GatherBlockQuantized", codes(7, 16, dtype=np.uint8), places, scales(7, 2), block_size=16, domain=MICROSOFT)
    ]
    weights = n("DequantizeLinear", np.resize(codes(251), (64, 64, 4, 4)), scales(64), axis=0)
    return n.model([*ys, n("Conv", image, weights)])


def decoder(n):
    first, second = n("Slice", "x", [0], [2], [3]), n("Slice", "x", [2], [4], [3])
    turned = n("Add", n("Mul", "x", floats(4, 4)), n("Mul", n("Concat", n("Neg", second), first, axis=3), floats(4, 4)))
    grouped = n("Unsqueeze", n("Slice", "x", [0], [4], [1]), [2])
    repeated = n("Reshape", n("Expand", grouped, [1, 4, 4, 4, 4]), [1, 16, 4, 4])
    scores = n("MatMul", turned, n("Transpose", repeated, perm=[0, 1, 3, 2]))
    return n.model([n("MatMul", n("Softmax", scores, axis=-1), repeated)])


def searches(n):
    def tree(votes, targets):
        modes = ["BRANCH_GT", "BRANCH_LEQ", "LEAF", "LEAF", "LEAF"]
        nodes = {"nodeids": [0, 1, 2, 3, 4], "featureids": [1, 2, 0, 0, 0], "modes": modes}
        nodes |= {"truenodeids": [1, 2, 0, 0, 0], "falsenodeids": [4, 3, 0, 0, 0]}
        nodes |= {"missing_value_tracks_true": [1, 0, 0, 0, 0]}
        attrs = {f"nodes_{name}": 2 * values for name, values in nodes.items()}
        attrs |= {"nodes_treeids": [0] * 5 + [1] * 5, "nodes_values": floats(10).tolist(), f"{votes}_ids": targets}
        attrs |= {f"{votes}_treeids": [0, 0, 0, 1, 1, 1], f"{votes}_nodeids": [2, 3, 4, 2, 2, 4]}
        return attrs | {f"{votes}_weights": floats(6).tolist(), "domain": ML}

    rows, classes = n("Reshape", "x", [64, 4]), {"classlabels_int64s": [3, 5], "post_transform": "LOGISTIC"}
    ys = [
        n(
            "TreeEnsembleRegressor",
            rows,
            n_targets=2,
            aggregate_function="AVERAGE",
            **tree("target", [0, 1, 0, 0, 1, 1]),
        )
    ]
    ys += n("TreeEnsembleClassifier", rows, outputs=2, base_values=[0.1], **classes, **tree("class", [0] * 6))
    indexed = {
        "nodes_featureids": [0, 3],
        "nodes_modes": numpy_helper.from_array(np.uint8([1, 2])),
        "tree_roots": [0, 1],
    }
    indexed |= {"nodes_truenodeids": [1, 0], "nodes_trueleafs": [0, 1], "nodes_falsenodeids": [2, 1]}
    indexed |= {"nodes_falseleafs": [1, 1], "leaf_targetids": [0, 1, 1], "n_targets": 2, "domain": ML}
    indexed |= {
        name: numpy_helper.from_array(rng.normal(0, 0.1, size))
        for name, size in [("nodes_splits", 2), ("leaf_weights", 3)]
    }
    ys += [n("TreeEnsemble", n("Cast", rows, to=11), **indexed)]
    return n.model([*ys, n("NonMaxSuppression", n("Reshape", "x", [1, 64, 4]), floats(1, 1, 64), [5], 0.3)])


MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
MAKERS = convolutions, transformer, static, dynamic, half, int8_chain, narrow, decoder, searches

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    x, table = floats(1, 16, 4, 4), floats(9, 20)
    models = {make.__name__: weebill.load(make(Net())) for make in MAKERS}
    session = weebill.ort.InferenceSession(half(Net()))
    assert session.get_modelmeta().producer_name
    layer = weebill.ConvTranspose(floats(16, 1, 3, 3), floats(1), strides=2, pads=1)
    arrays = {"x": x, "table": table, "session": session.run(None, {"x": x})[0], "layer": layer(x)}
    arrays |= {f"{name} {key}": y for name, model in models.items() for key, y in model.run({"x": x}).items()}
    arrays |= packed_tables(table) | unpacked_tables(packed_tables(table))
    np.savez_compressed(folder / "arrays.npz", **arrays)
    for name, thing in (models | {"session": session, "layer": layer}).items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing, protocol=5))
    (folder / "surface.txt").write_text("".join(f"{name}: {' '.join(words)}\n" for name, words in surface().items()))
