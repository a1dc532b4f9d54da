"""Small transformers with random weights, in the forms that their exporters write."""

import numpy as np

from tests.support import build, graph, node, normal

WIDTH, HEADS, KV_HEADS, SIZE = 24, 6, 3, 64


def wide(x):
    """Python's integers become int64, on a 32-bit system too."""
    return np.int64(x) if isinstance(x, int | list) and np.asarray(x).dtype.kind == "i" else x


class Nodes:
    """`add` returns the name of its result. Anything but a name becomes a constant."""

    def __init__(self):
        self.nodes, self.constants, self.count, self.rng = [], {}, 0, np.random.default_rng(0)

    def add(self, op, *inputs, out=None, **attrs):
        self.count += 1
        names = [x if isinstance(x, str) else f"c{self.count}.{index}" for index, x in enumerate(inputs)]
        self.constants |= {name: wide(x) for name, x in zip(names, inputs, strict=True) if not isinstance(x, str)}
        self.nodes.append(node(op, names, out or f"t{self.count}", **attrs))
        return self.nodes[-1].outputs[0]

    def weights(self, rows, columns):
        return normal(self.rng, rows, columns) / np.float32(rows**0.5)

    def project(self, x, columns=HEADS * SIZE):
        return self.add("MatMul", x, self.weights(WIDTH, columns))

    def residual(self, x, y):
        return self.add("Add", x, self.add("MatMul", y, self.weights(HEADS * SIZE, WIDTH)))

    def heads(self, x, out=None):
        return self.add("Transpose", self.add("Reshape", x, [0, 0, -1, SIZE]), perm=[0, 2, 1, 3], out=out)

    def size(self, x, axis):
        return self.add("Gather", self.add("Shape", x), axis)

    def attend(self, q, k, v, mask=None):
        scale = np.float32(SIZE**-0.25)
        k = self.add("Mul", self.add("Transpose", k, perm=[0, 1, 3, 2]), scale)
        scores = self.add("MatMul", self.add("Mul", q, scale), k)
        y = self.add("MatMul", self.add("Softmax", self.add("Add", scores, mask) if mask else scores), v)
        return self.add("Reshape", self.add("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])

    def positions(self, past):
        """Those of the new tokens, and which keys each may see."""
        total = self.add("Add", past, self.size("input_ids", 1))
        own = self.add("Range", past, total, 1)
        return own, self.add("LessOrEqual", self.add("Range", 0, total, 1), self.add("Unsqueeze", own, [1]))

    def bias(self, seen):
        return self.add("Where", seen, np.float32(0), np.float32(-np.inf))


def caches(names, heads):
    return {f"past_key_values.{name}": (np.float32, ("batch", heads, "past", SIZE)) for name in names}


def llama(genai=False, layers=2, vocabulary=100):
    """As Optimum exports it, or as ONNX Runtime's model builder writes it. The two have the same weights."""
    g = Nodes()
    frequencies = (100 ** -np.linspace(0, 1, SIZE // 2)).astype(np.float32)
    inputs = {"input_ids": (np.int64, ("batch", "tokens")), "attention_mask": (np.int64, ("batch", "total"))}
    if genai:
        angles = np.arange(512, dtype=np.float32)[:, None] * frequencies
        lasts = g.add("Cast", g.add("Sub", g.add("ReduceSum", "attention_mask", [1], keepdims=0), 1), to=6)
        shared = lasts, g.add("Cast", g.size("attention_mask", 1), to=6), np.cos(angles), np.sin(angles)
    else:
        inputs["position_ids"] = inputs["input_ids"]
        angles = g.add("Mul", g.add("Unsqueeze", g.add("Cast", "position_ids", to=1), [1, 3]), np.tile(frequencies, 2))
        cosines, sines = g.add("Cos", angles), g.add("Sin", angles)
        kept = g.add("Unsqueeze", g.add("Cast", "attention_mask", to=9), [1, 2])
        mask = g.bias(g.add("And", g.positions(g.size("past_key_values.0.key", 2))[1], kept))

    def norm(x):
        scale = 1 + normal(g.rng, WIDTH) / 9
        if genai:
            return g.add("SimplifiedLayerNormalization", x, scale, epsilon=1e-5)
        mean = g.add("ReduceMean", g.add("Pow", x, np.float32(2)), [-1])
        return g.add("Mul", scale, g.add("Div", x, g.add("Sqrt", g.add("Add", mean, np.float32(1e-5)))))

    def rotated(x):
        half = g.add("Div", g.size(x, [3]), 2)
        first, second = g.add("Slice", x, [0], half, [3]), g.add("Slice", x, half, [2**63 - 1], [3])
        turned = g.add("Concat", g.add("Neg", second), first, axis=-1)
        return g.add("Add", g.add("Mul", x, cosines), g.add("Mul", turned, sines))

    def repeated(name, new):
        x = g.add("Concat", f"past_key_values.{name}", new, axis=-2, out=f"present.{name}")
        shape = g.add("Concat", g.size(x, [0]), [HEADS], g.size(x, [2]), [SIZE], axis=0)
        return g.add("Reshape", g.add("Expand", g.add("Unsqueeze", x, [2]), [1, 1, HEADS // KV_HEADS, 1, 1]), shape)

    x = g.add("Gather", normal(g.rng, vocabulary, WIDTH), "input_ids")
    names = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    for pair in zip(names[::2], names[1::2], strict=True):
        h = norm(x)
        q, k, v = (g.project(h, heads * SIZE) for heads in (HEADS, KV_HEADS, KV_HEADS))
        if genai:
            out = [f"attended.{pair[0]}", *[f"present.{name}" for name in pair]]
            attrs = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1}
            y = g.add("com.microsoft.GroupQueryAttention", q, k, v, *caches(pair, 0), *shared, out=out, **attrs)
        else:
            k, v = repeated(pair[0], rotated(g.heads(k))), repeated(pair[1], g.heads(v))
            y = g.attend(rotated(g.heads(q)), k, v, mask)
        x = g.residual(x, y)
        gate = g.project(norm(x))
        x = g.residual(x, g.add("Mul", gate, g.add("Sigmoid", gate)))
    g.add("MatMul", norm(x), g.weights(WIDTH, vocabulary), out="logits")
    outputs = ["logits", *[f"present.{name}" for name in names]]
    return build(g.nodes, inputs | caches(names, KV_HEADS), outputs, g.constants)


def whisper_encoder():
    g = Nodes()
    x = g.add("Conv", "input_features", normal(g.rng, WIDTH, 80, 3) / 15, strides=[2], pads=[1, 1])
    g.add("Transpose", g.add("Gelu", x), perm=[0, 2, 1], out="last_hidden_state")
    return build(g.nodes, {"input_features": (np.float32, ("batch", 80, 3000))}, "last_hidden_state", g.constants)


def whisper_decoder(vocabulary=100):
    """One layer, merged: an If chooses the first call or a later one, which gives the encoder's caches empty."""
    g, branches = Nodes(), {}
    names = [f"0.{side}.{part}" for side in ("decoder", "encoder") for part in ("key", "value")]
    g.constants["words"], pasts = normal(g.rng, vocabulary, WIDTH), [*caches(names, HEADS)]
    for branch, cached in ("then_branch", True), ("else_branch", False):
        g.nodes, g.rng = [], np.random.default_rng(1)
        own, seen = g.positions(g.size(pasts[0], 2) if cached else 0)
        x = g.add("Add", g.add("Gather", "words", "input_ids"), g.add("Gather", normal(g.rng, 448, WIDTH), own))
        present = [g.heads(g.project(x)) for _ in range(2)]
        if cached:
            present = [g.add("Concat", past, new, axis=2) for past, new in zip(pasts, present, strict=False)]
        x = g.residual(x, g.attend(g.heads(g.project(x)), *present, g.bias(seen)))
        heard = [g.heads(g.project("encoder_hidden_states")) for _ in range(2)]
        x = g.residual(x, g.attend(g.heads(g.project(x)), *(pasts[2:] if cached else heard)))
        if cached:
            heard = [g.add("Identity", np.zeros((0, HEADS, 1, SIZE), np.float32)) for _ in heard]
        logits = g.add("MatMul", x, g.add("Transpose", "words"))
        branches[branch] = graph(g.nodes, {}, [logits, *present, *heard])
    inputs = {
        "input_ids": (np.int64, ("batch", "tokens")),
        "encoder_hidden_states": (np.float32, ("batch", "frames", WIDTH)),
        **caches(names, HEADS),
        "use_cache_branch": (bool, (1,)),
    }
    outputs = ["logits", *[f"present.{name}" for name in names]]
    return build([node("If", "use_cache_branch", outputs, **branches)], inputs, outputs, g.constants)
