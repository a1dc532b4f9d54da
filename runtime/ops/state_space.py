"""The layers of state space models, which hand a state from one call to the next."""

from typing import Any, ClassVar

import numpy as np

from .. import costs, limits
from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node
from ..lowering.concat import DeferredConcat
from ..lowering.elementwise import apply, combine
from ..lowering.functions import ADD, MUL, SWISH, Activation
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .activation import sigmoid
from .attention.heads import given_inputs, refuse_options
from .base import REQUIRED, Editor, Operator, Type
from .checks import check_floats, check_input_shape, checked_shape, choice
from .contrib import Contrib
from .decompose import Decomposition

MOST_UNROLLED_TAPS = 8


class CausalConvWithState(Operator):
    """A depthwise convolution along time, whose left padding is the end of the call before."""

    names: ClassVar[tuple[str, ...]] = ("CausalConvWithState",)
    attributes: ClassVar[dict[str, Any]] = {"activation": "none", "dilation": 1}
    arity = (2, 4)
    most_outputs = 2

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.gated = choice(self.attrs, "activation", "none", "silu", "swish") != "none"
        if self.attrs["dilation"] < 1:
            raise ModelError(f"dilation must be 1 or more, but is {self.attrs['dilation']}")

    def infer(self, x: Tensor, weights: Tensor, bias: Tensor | None = None, past: Tensor | None = None) -> list[Type]:
        check_floats(x)
        if x.ndim != 3 or weights.ndim != 3 or weights.shape[:2] != (x.shape[1], 1) or not weights.shape[2]:
            raise InputError(f"input of shape {show_shape(x.shape)} does not fit weights {show_shape(weights.shape)}")
        state = checked_shape((*x.shape[:2], (weights.shape[2] - 1) * self.attrs["dilation"]))
        check_input_shape("bias", bias, x.shape[1:2])
        check_input_shape("past_state", past, state)
        return [(x.dtype, x.shape), (x.dtype, state)]

    def cost(self, x: Tensor, weights: Tensor, *optional: Tensor | None) -> float:
        return weights.shape[2] * (costs.NUMPY_CALL + costs.NUMPY_ELEMENT * x.size)

    def evaluate(
        self, x: Array, weights: Array, bias: "Array | None" = None, past: "Array | None" = None
    ) -> list[Array]:
        step, taps, length = self.attrs["dilation"], weights.shape[2], x.shape[2]
        samples = np.concatenate([np.zeros((*x.shape[:2], (taps - 1) * step), x.dtype) if past is None else past, x], 2)
        y = np.zeros_like(x) if bias is None else np.zeros_like(x) + bias[:, None]
        for tap in range(taps):
            y += samples[..., tap * step : tap * step + length] * weights[..., tap]
        return [y * sigmoid(y) if self.gated else y, samples[..., length:]]

    def plan(
        self, builder: Builder, x: Tensor, weights: Tensor, bias: Tensor | None = None, past: Tensor | None = None
    ) -> list[Tensor]:
        """Plan a convolution of a few taps as one elementwise expression on shifted views of the past and the input."""
        _, (_, state) = self.infer(x, weights, bias, past)
        (batch, channels, length), taps = x.shape, weights.shape[2]
        floats = all(given.dtype == FLOAT for given in (x, weights, bias, past) if given is not None)
        if past is None or not floats or not 1 < taps <= MOST_UNROLLED_TAPS or 0 in x.shape:
            return self.plan_numpy(builder, x, weights, bias, past)
        samples = Tensor(FLOAT, (batch, channels, state[2] + length))
        samples.deferred = DeferredConcat(self.node, [past, x], 2)
        samples = builder.dense(samples, (0, 2, 1))
        by_tap = builder.dense(weights.transpose((1, 0, 2)), (0, 2, 1))
        y = bias and bias.view((channels, 1), (*bias.strides, 0))
        for tap in range(taps):
            shifted = samples.narrow(2, tap * self.attrs["dilation"], length)
            product = combine(builder, MUL, shifted, by_tap.narrow(2, tap, 1))
            y = product if y is None else combine(builder, ADD, product, y)
        assert y is not None
        y = apply(builder, y, Activation(SWISH, 1.0)) if self.gated else y
        return [y, samples.narrow(2, length, state[2])]


class ContribCausalConvWithState(CausalConvWithState):
    """ONNX Runtime's form may have its channels last, on any number of axes."""

    names = ("com.microsoft.CausalConvWithState",)
    _on_cpu = {"ndim": 1, "state_window": 0, "state_length": 0, "state_channels_last": -1}
    _on_cpu |= {"state_update_capacity": 0, "input_channels": 0, "input_channel_offset": 0}
    attributes = {**CausalConvWithState.attributes, **_on_cpu, "channels_last": 0}
    most_outputs = 3

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        refuse_options(node, self._on_cpu, most_outputs=2)

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if not cls(node).attrs["channels_last"]:
            return [node]
        out = Decomposition(node, target, editor)
        x, weights, bias, past = (*node.inputs, "", "")[:4]
        channel_axes = out.add("Slice", out.add("Shape", x), out.constant([2]), out.constant([limits.RANK]))
        unflattened = out.add("Concat", out.constant([0, 0]), channel_axes, axis=0)
        x, past = (
            name and out.add("Transpose", out.add("Reshape", name, out.constant([0, 0, -1])), perm=(0, 2, 1))
            for name in (x, past)
        )
        results = [editor.name(), editor.name()]
        out.add(node.op, x, weights, bias, past, outputs=results, **(node.attrs | {"channels_last": 0}))
        for result, name in zip(results, node.outputs, strict=False):
            if name:
                out.add("Reshape", out.add("Transpose", result, perm=(0, 2, 1)), unflattened, outputs=[name])
        return out.nodes


class LinearAttention(Operator):
    """There is a state for each head of the values. Keys and queries may have fewer heads, or the queries more."""

    names: ClassVar[tuple[str, ...]] = ("LinearAttention",)
    attributes: ClassVar[dict[str, Any]] = {
        "chunk_size": 64,
        "kv_num_heads": REQUIRED,
        "q_num_heads": REQUIRED,
        "scale": 0.0,
        "update_rule": "gated_delta",
        "v_num_heads": 0,
    }
    input_names = ("query", "key", "value", "past_state", "decay", "beta")
    arity = (3, len(input_names))
    most_outputs = 3

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        given = given_inputs(node, self.input_names)
        self.rule = choice(self.attrs, "update_rule", "linear", "gated", "delta", "gated_delta")
        self.gates = {gate for word, gate in (("gated", "decay"), ("delta", "beta")) if word in self.rule}
        self.output_types = (0, self.input_names.index("past_state") if "past_state" in given else 0)
        self._check(given)

    def _check(self, given: set[str]) -> None:
        if self.gates != given & {"decay", "beta"}:
            raise ModelError(f'update_rule "{self.rule}" does not go with the decay and beta that are given')
        queries, keys, values = (self.attrs[f"{name}_num_heads"] for name in ("q", "kv", "v"))
        if min(queries, keys, values + 1) < 1 or queries % keys or values % keys or (values and queries != keys):
            raise ModelError(f"{queries}, {keys} and {values} heads of queries, keys and values do not fit")

    def _heads(self, q_width: int, k_width: int) -> tuple[int, int, int]:
        """Return how many heads the queries, the keys and the values have."""
        attrs = self.attrs
        return attrs["q_num_heads"], attrs["kv_num_heads"], attrs["v_num_heads"] or attrs["kv_num_heads"]

    def infer(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        past: Tensor | None = None,
        decay: Tensor | None = None,
        beta: Tensor | None = None,
    ) -> list[Type]:
        for x in filter(None, (q, k, v, past, decay, beta)):
            check_floats(x)
        if any(x.ndim != 3 or not x.shape[2] for x in (q, k, v)):
            shapes = ", ".join([show_shape(x.shape) for x in (q, k, v)])
            raise InputError(f"queries, keys and values must be [batch, tokens, heads * head_size], but are {shapes}")
        (q_heads, k_heads, heads), (batch, tokens, _) = self._heads(q.shape[2], k.shape[2]), q.shape
        key_size, value_size = q.shape[2] // q_heads, v.shape[2] // heads
        state = (batch, heads, key_size, value_size)
        check_input_shape("query", q, (batch, tokens, q_heads * key_size))
        check_input_shape("key", k, (batch, tokens, k_heads * key_size))
        check_input_shape("value", v, (batch, tokens, heads * value_size))
        check_input_shape("past_state", past, state)
        if "decay" in self.gates:
            check_input_shape("decay", decay, (batch, tokens, heads), (batch, tokens, heads * key_size))
        if "beta" in self.gates:
            check_input_shape("beta", beta, (batch, tokens, heads), (batch, tokens, 1))
        results = [(batch, tokens, max(q_heads, heads) * value_size), state, (batch, tokens, *state[1:])]
        return [(q.dtype, shape) for shape in results[: len(self.node.outputs)]]

    def cost(self, q: Tensor, k: Tensor, v: Tensor, *optional: Tensor | None) -> float:
        key_size: float = q.shape[2] / self.attrs["q_num_heads"]
        return 4 * costs.NUMPY_CALL * q.shape[1] + 2 * costs.NUMPY_ELEMENT * v.size * key_size

    def evaluate(
        self,
        q: Array,
        k: Array,
        v: Array,
        past: "Array | None" = None,
        decay: "Array | None" = None,
        beta: "Array | None" = None,
    ) -> list[Array]:
        (q_heads, k_heads, heads), (batch, tokens, _) = self._heads(q.shape[2], k.shape[2]), q.shape
        key_size, value_size, groups = q.shape[2] // q_heads, v.shape[2] // heads, min(q_heads, heads)
        q = q.reshape(batch, tokens, groups, q_heads // groups, key_size).repeat(heads // groups, 2)
        k = k.reshape(batch, tokens, k_heads, 1, key_size).repeat(heads // k_heads, 2)
        v = v.reshape(batch, tokens, heads, 1, value_size)
        state = np.zeros((batch, heads, key_size, value_size), q.dtype) if past is None else past.copy()
        y = np.empty((*q.shape[:4], value_size), q.dtype)
        states = np.empty((batch, tokens if len(self.node.outputs) > 2 else 0, *state.shape[1:]), q.dtype)
        for t in range(tokens):
            update = v[:, t]
            if decay is not None and "decay" in self.gates:
                state *= np.exp(decay[:, t]).reshape(batch, heads, decay.shape[2] // heads, 1)
            if beta is not None and "beta" in self.gates:
                update = beta[:, t, :, None, None] * (update - k[:, t] @ state)
            state += k[:, t].swapaxes(2, 3) * update
            y[:, t] = q[:, t] @ state
            states[:, t : t + 1] = state[:, None]
        y *= self.attrs["scale"] or max(key_size, 1) ** -0.5  # The operator defines 0 as the usual scale.
        return [y.reshape(batch, tokens, max(q_heads, heads) * value_size), state, states]


class ContribLinearAttention(LinearAttention):
    """In ONNX Runtime's form, `kv_num_heads` counts the heads of the values, and the keys' width tells theirs."""

    names = ("com.microsoft.LinearAttention",)
    attributes = {**LinearAttention.attributes, "state_window": 0}
    most_outputs = 2
    del attributes["v_num_heads"]

    def _check(self, given: set[str]) -> None:
        refuse_options(self.node, {"state_window": 0}, most_outputs=2)
        if not self.gates <= given:
            raise ModelError(f'update_rule "{self.rule}" needs {" and ".join(sorted(self.gates))}')
        fewer, more = sorted([self.attrs["q_num_heads"], self.attrs["kv_num_heads"]])
        if fewer < 1 or more % fewer:
            raise ModelError("one of q_num_heads and kv_num_heads must be a positive multiple of the other")

    def _heads(self, q_width: int, k_width: int) -> tuple[int, int, int]:
        q_heads, heads = self.attrs["q_num_heads"], self.attrs["kv_num_heads"]
        k_heads = k_width * q_heads // q_width
        if not k_heads or heads % k_heads:
            raise InputError(f"{heads} heads of values cannot share {k_heads} heads of keys")
        return q_heads, k_heads, heads


class LinearAttentionGate(Contrib):
    """Makes the decay and the beta of the gated delta rule from their projections."""

    names = ("com.microsoft.LinearAttentionGate",)
    arity = (3, 4)
    most_outputs = 2

    def decompose(self, out: Decomposition, a: str, dt_bias: str, decay_scale: str, b: str) -> list[str]:
        decay = out.add(
            "Mul", decay_scale, out.add("Softplus", out.add("Add", out.add("CastLike", a, dt_bias), dt_bias))
        )
        return [out.add("CastLike", decay, a), b and out.add("Sigmoid", b)]


class GatedRMSNorm(Contrib):
    """Normalizes each head, whose size is that of `scale`, and multiplies the result by a gate."""

    names = ("com.microsoft.GatedRMSNorm",)
    attributes = {"activation": "silu", "epsilon": 1e-5}
    arity = (3, 3)

    def decompose(self, out: Decomposition, x: str, scale: str, gate: str) -> str:
        heads = out.add("Reshape", x, out.add("Concat", out.constant([-1]), out.add("Shape", scale), axis=0))
        normalized = out.add("SimplifiedLayerNormalization", heads, scale, epsilon=self.attrs["epsilon"])
        factor = out.add("Sigmoid", gate)
        if choice(self.attrs, "activation", "silu", "swish", "sigmoid") != "sigmoid":
            factor = out.add("Mul", gate, factor)
        return out.add("Mul", out.add("Reshape", normalized, out.add("Shape", x), allowzero=1), factor)
