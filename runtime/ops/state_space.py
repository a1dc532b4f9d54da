"""The layers of state space models, which hand a state from one call to the next."""

import numpy as np

from .. import costs
from ..errors import InputError, ModelError, show_shape
from ..graph import Array, Node, Shape
from ..steps.tensor import Tensor
from .activation import sigmoid
from .base import REQUIRED, Operator, Type
from .checks import check_floats, check_input_shape, checked_shape, choice


class CausalConvWithState(Operator):
    names = ("CausalConvWithState",)
    attributes = {"activation": "none", "dilation": 1}
    arity = (2, 4)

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


class LinearAttention(Operator):
    """There is a state for each head of the values. Keys and queries may have fewer heads, or the queries more."""

    names = ("LinearAttention",)
    attributes = {
        **{"q_num_heads": REQUIRED, "kv_num_heads": REQUIRED, "v_num_heads": 0},
        **{"chunk_size": 64, "scale": 0.0, "update_rule": "gated_delta"},
    }
    arity = (3, 6)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        rule = choice(self.attrs, "update_rule", "linear", "gated", "delta", "gated_delta")
        past, decay, beta = (*node.inputs[3:], "", "", "")[:3]
        if ("gated" in rule, "delta" in rule) != (bool(decay), bool(beta)):
            raise ModelError(f'update_rule "{rule}" does not go with the decay and beta that are given')
        queries, keys, values = (self.attrs[f"{name}_num_heads"] for name in ("q", "kv", "v"))
        if min(queries, keys, values + 1) < 1 or queries % keys or values % keys or (values and queries != keys):
            raise ModelError(f"{queries}, {keys} and {values} heads of queries, keys and values do not fit")
        self.heads: Shape = queries, keys, values or keys
        self.output_types = (0, 3 if past else 0)

    def infer(self, q: Tensor, k: Tensor, v: Tensor, *optional: Tensor | None) -> list[Type]:
        check_floats(q)
        if q.ndim != 3 or v.ndim != 3 or not q.shape[2] or not v.shape[2]:
            raise InputError(f"expected packed heads, got shapes {show_shape(q.shape)} and {show_shape(v.shape)}")
        (queries, keys, heads), tokens = self.heads, q.shape[:2]
        depth, width = q.shape[2] // queries, v.shape[2] // heads
        state = (tokens[0], heads, depth, width)
        past, decay, beta = (*optional, None, None, None)[:3]
        check_input_shape("query", q, (*tokens, queries * depth))
        check_input_shape("key", k, (*tokens, keys * depth))
        check_input_shape("value", v, (*tokens, heads * width))
        check_input_shape("past_state", past, state)
        check_input_shape("decay", decay, (*tokens, heads), (*tokens, heads * depth))
        check_input_shape("beta", beta, (*tokens, heads), (*tokens, 1))
        shapes = [(*tokens, max(queries, heads) * width), state, (*tokens, *state[1:])]
        return [(q.dtype, shape) for shape in shapes[: len(self.node.outputs)]]

    def cost(self, q: Tensor, k: Tensor, v: Tensor, *optional: Tensor | None) -> float:
        return 4 * costs.NUMPY_CALL * q.shape[1] + 2 * costs.NUMPY_ELEMENT * v.size * q.shape[2] / self.heads[1]

    def evaluate(self, q: Array, k: Array, v: Array, *optional: "Array | None") -> list[Array]:
        past, decay, beta = (*optional, None, None, None)[:3]
        (queries, keys, heads), (batch, steps, _) = self.heads, q.shape
        depth, width = q.shape[2] // queries, v.shape[2] // heads
        q = q.reshape(batch, steps, keys, queries // keys, depth).repeat(heads // keys, 2)
        k = k.reshape(batch, steps, keys, 1, depth).repeat(heads // keys, 2)
        v = v.reshape(batch, steps, heads, 1, width)
        state = np.zeros((batch, heads, depth, width), q.dtype) if past is None else past.copy()
        y = np.empty((*q.shape[:4], width), q.dtype)
        states = np.empty((batch, steps if len(self.node.outputs) > 2 else 0, heads, depth, width), q.dtype)
        for t in range(steps):
            if decay is not None:
                state *= np.exp(decay[:, t]).reshape(batch, heads, -1, 1)
            update = v[:, t] if beta is None else beta[:, t, :, None, None] * (v[:, t] - k[:, t] @ state)
            state += k[:, t].swapaxes(2, 3) * update
            y[:, t] = q[:, t] @ state
            states[:, t : t + 1] = state[:, None]
        y *= self.attrs["scale"] or depth**-0.5
        return [y.reshape(batch, steps, max(queries, heads) * width), state, states]
