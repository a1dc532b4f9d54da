"""RNN, LSTM and GRU."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from .. import costs
from ..errors import InputError, ModelError, UnsupportedError, printable, show_shape
from ..graph import Array, Node
from ..lowering import functions
from ..lowering.recurrent import SCALED_TANH, SOFTSIGN, THRESHOLDED_RELU, Cell, Projection, project, recur
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from . import activation as unary
from .base import Operator, Type
from .checks import check_floats, choice

# Each activation has its number in the microkernels, the defaults of the parameters that it takes, and its NumPy form.
_ACTIVATIONS: dict[str, tuple[int, tuple[float, ...], Callable[..., Any]]] = {
    "sigmoid": (functions.SIGMOID, (), unary.sigmoid),
    "tanh": (functions.TANH, (), np.tanh),
    "relu": (functions.CLAMP, (), lambda x: np.maximum(x, 0)),
    "softplus": (functions.SOFTPLUS, (), unary.softplus),
    "affine": (functions.AFFINE, (1.0, 0.0), lambda x, a, b: a * x + b),
    "leakyrelu": (functions.LEAKY, (0.01,), lambda x, a: np.where(x < 0, a * x, x)),
    "hardsigmoid": (functions.HARD_SIGMOID, (0.2, 0.5), lambda x, a, b: np.clip(a * x + b, 0, 1)),
    "elu": (functions.ELU, (1.0,), lambda x, a: np.where(x < 0, a * np.expm1(x), x)),
    "thresholdedrelu": (THRESHOLDED_RELU, (1.0,), lambda x, a: np.where(x > a, x, 0)),
    "scaledtanh": (SCALED_TANH, (1.0, 1.0), lambda x, a, b: a * np.tanh(b * x)),
    "softsign": (SOFTSIGN, (), lambda x: x / (1 + np.abs(x))),
}
_SHARED = {
    "activation_alpha": (),
    "activation_beta": (),
    "activations": None,
    "clip": None,
    "direction": "forward",
    "hidden_size": None,
    "layout": 0,
}
_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")


class Recurrent(Operator):
    """A subclass gives its default activations, and `step`. Its states are the hidden one, then an LSTM's cell."""

    since = 7
    most_outputs = 2
    weight_inputs: tuple[int, ...] = (1, 2)
    defaults: ClassVar[tuple[str, ...]]
    gates: ClassVar[int]
    states: ClassVar[int] = 1

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        direction = choice(self.attrs, "direction", "forward", "reverse", "bidirectional")
        self.directions = 2 if direction == "bidirectional" else 1
        self.reverse = direction == "reverse"
        self.clip = self.attrs["clip"]
        if self.clip is not None and not self.clip > 0:
            raise ModelError(f"clip is {self.clip}, but must be above 0")
        names = self.attrs["activations"] or self.defaults * self.directions
        if self.gates == 1 and len(names) == 2:
            names = names[: self.directions]  # ONNX's default has two, whatever the direction.
        if len(names) != len(self.defaults) * self.directions:
            raise ModelError(f"it has {len(names)} activations, but needs {len(self.defaults) * self.directions}")
        # Only the activations that take a parameter use one up.
        given = iter(self.attrs["activation_alpha"]), iter(self.attrs["activation_beta"])
        self.functions: list[Callable[[Array], Array]] = []
        activations: list[Any] = []
        for name in names:
            if name.lower() not in _ACTIVATIONS:
                raise UnsupportedError(f'activation "{printable(name)}" is not supported')
            kind, defaults, function = _ACTIVATIONS[name.lower()]
            values = [next(source, default) for source, default in zip(given, defaults, strict=False)]
            self.functions.append(lambda x, function=function, values=values: function(x, *values))  # type: ignore[misc]
            parameters = (0.0, np.inf) if kind == functions.CLAMP else (*values, 1.0, 1.0)[:2]
            activations.append((kind, *parameters))
        options = bool(self.attrs.get("linear_before_reset")), bool(self.attrs.get("input_forget"))
        self.cell = Cell(self.gates, self.states, self.reverse, *options, self.clip or np.inf, tuple(activations))

    def infer(self, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None) -> list[Type]:
        check_floats(x)
        if x.ndim != 3 or r.ndim != 3:
            raise InputError(f"X and R must have 3 dimensions, but are {show_shape(x.shape)} and {show_shape(r.shape)}")
        steps, batch = x.shape[1::-1] if self.attrs["layout"] else x.shape[:2]
        directions, size = self.directions, self.attrs["hidden_size"] or r.shape[2]
        gate_rows = self.gates * size
        state = (batch, directions, size) if self.attrs["layout"] else (directions, batch, size)
        shapes = [
            (directions, gate_rows, x.shape[2]),
            (directions, gate_rows, size),
            (directions, 2 * gate_rows),
            (batch,),
        ]
        shapes += [state, state, (directions, 3 * size)]
        for name, given, shape in zip(_INPUTS[1:], [w, r, *optional], shapes, strict=False):
            dtype = np.dtype(np.int32) if name == "sequence_lens" else x.dtype
            if given is not None and (given.dtype, given.shape) != (dtype, shape):
                raise InputError(
                    f"{name} must be {dtype} of shape {show_shape(shape)} for X of shape {show_shape(x.shape)}, "
                    f"but is {given.dtype} of shape {show_shape(given.shape)}"
                )
        sequence = (batch, steps, directions, size) if self.attrs["layout"] else (steps, directions, batch, size)
        return [(x.dtype, sequence), *[(x.dtype, state)] * self.states]

    def cost(self, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None) -> float:
        steps, batch = x.shape[1::-1] if self.attrs["layout"] else x.shape[:2]
        return steps * (
            10 * costs.NUMPY_CALL * self.directions + 2 * costs.BLAS_MULTIPLY_ADD * batch * (w.size + r.size)
        )

    def step(self, f: list[Any], x: Array, r: Array, bias: Array, peepholes: Any, *states: Array) -> list[Array]:
        """Return the next states, from the projected input. `x`, `r` and `bias` have the gates on their first axis."""
        raise NotImplementedError

    def clipped(self, x: Array) -> Array:
        return x if self.clip is None else np.clip(x, -self.clip, self.clip)

    def evaluate(self, x: Array, w: Array, r: Array, *optional: "Array | None") -> list[Array]:
        bias, lengths, *initial, peepholes = (*optional, *[None] * 5)[:5]
        if self.attrs["layout"]:
            x, *initial = (None if array is None else array.swapaxes(0, 1) for array in (x, *initial))  # type: ignore[assignment]
        (steps, batch, _), (directions, _, size), gates = x.shape, r.shape, self.gates
        lengths = np.full(batch, steps) if lengths is None else lengths
        for row in np.flatnonzero((lengths < 0) | (lengths > steps))[:1]:
            raise InputError(f"the length of sequence {row} is not from 0 to {steps}")
        bias = np.zeros((directions, 2 * gates * size), x.dtype) if bias is None else bias
        sequence = np.zeros((steps, directions, batch, size), x.dtype)
        shape = sequence.shape[1:]
        states = [np.zeros(shape, x.dtype) if array is None else array.copy() for array in initial[: self.states]]
        for d in range(directions):
            gating = self.functions[d * len(self.defaults) :]
            w_bias, r_bias = bias[d].reshape(2, gates, 1, size)
            w_gates, r_gates = (m[d].reshape(gates, size, m.shape[2]).swapaxes(1, 2) for m in (w, r))
            peeps = None if peepholes is None else peepholes[d].reshape(3, size)
            for t in range(steps)[:: -1 if self.reverse or d else 1]:
                live = t < lengths
                new = self.step(gating, x[t] @ w_gates + w_bias, r_gates, r_bias, peeps, *[s[d] for s in states])
                for state, value in zip(states, new, strict=True):
                    state[d, live] = value[live]
                sequence[t, d, live] = new[0][live]
        if self.attrs["layout"]:
            return [sequence.transpose(2, 0, 1, 3), *[state.swapaxes(0, 1) for state in states]]
        return [sequence, *states]

    def plan(self, builder: Builder, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None) -> list[Tensor]:
        self.infer(x, w, r, *optional)
        if x.dtype != FLOAT or 0 in x.shape or 0 in r.shape:
            return self.plan_numpy(builder, x, w, r, *optional)
        x = x.transpose((1, 0, 2)) if self.attrs["layout"] else x
        return self.plan_steps(builder, project(builder, self.cell, x, w, r), *optional)

    def plan_steps(self, builder: Builder, projection: Projection, *optional: Tensor | None) -> list[Tensor]:
        biases, lengths, *initial, peepholes = (*optional, *[None] * 5)[:5]
        swap = (1, 0, 2) if self.attrs["layout"] else (0, 1, 2)
        initial, kept = [state and state.transpose(swap) for state in initial], bool(self.node.outputs[0])
        sequence, *states = recur(
            builder, self.cell, projection, initial, kept, biases=biases, peepholes=peepholes, lengths=lengths
        )
        if self.attrs["layout"]:
            sequence = sequence.transpose((2, 0, 1, 3))
        return [sequence, *[state.transpose(swap) for state in states]]


class RNN(Recurrent):
    names = ("RNN",)
    attributes = _SHARED
    arity = (3, 6)
    defaults = ("Tanh",)
    gates = 1

    def step(self, f: list[Any], x: Array, r: Array, bias: Array, peepholes: Any, *states: Array) -> list[Array]:
        return [f[0](self.clipped(x[0] + states[0] @ r[0] + bias[0]))]


class LSTM(Recurrent):
    names = ("LSTM",)
    stable_since = 13
    added_in = {"layout": 14}
    attributes = {**_SHARED, "input_forget": 0}
    arity = (3, 8)
    most_outputs = 3
    defaults = ("Sigmoid", "Tanh", "Tanh")
    gates, states = 4, 2

    def step(self, f: list[Any], x: Array, r: Array, bias: Array, peepholes: Any, *states: Array) -> list[Array]:
        h, c = states
        enter, leave, keep, candidate = x + h @ r + bias
        if peepholes is not None:
            enter, keep = enter + peepholes[0] * c, keep + peepholes[2] * c
        enter = f[0](self.clipped(enter))
        keep = 1 - enter if self.attrs["input_forget"] else f[0](self.clipped(keep))
        c = keep * c + enter * f[1](self.clipped(candidate))
        if peepholes is not None:
            leave = leave + peepholes[1] * c
        return [f[0](self.clipped(leave)) * f[2](c), c]


class GRU(Recurrent):
    names = ("GRU",)
    stable_since = 13
    added_in = {"layout": 14}
    attributes = {**_SHARED, "linear_before_reset": 0}
    arity = (3, 6)
    defaults = ("Sigmoid", "Tanh")
    gates = 3

    def step(self, f: list[Any], x: Array, r: Array, bias: Array, peepholes: Any, *states: Array) -> list[Array]:
        (h,) = states
        keep, reset = f[0](self.clipped(x[:2] + h @ r[:2] + bias[:2]))
        past = reset * (h @ r[2] + bias[2]) if self.attrs["linear_before_reset"] else (reset * h) @ r[2] + bias[2]
        return [(1 - keep) * f[1](self.clipped(x[2] + past)) + keep * h]
