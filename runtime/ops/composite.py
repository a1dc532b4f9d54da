"""Operators that are a few others in a row. Each is spelled out at load, and so runs on their kernels."""

import numpy as np

from ..errors import ModelError
from .checks import choice
from .decompose import Decomposed, Decomposition
from .window import Windowed


class GeGLU(Decomposed):
    names = ("GeGLU",)
    attributes = {"approximate": "none"}
    arity = (2, 2)

    def decompose(self, out: Decomposition, gate: str, value: str) -> str:
        return out.add("Mul", out.add("Gelu", gate, **self.attrs), value)


class SwiGLU(Decomposed):
    names = ("SwiGLU",)
    attributes = {"alpha": 1.0}
    arity = (2, 2)

    def decompose(self, out: Decomposition, gate: str, value: str) -> str:
        return out.add("Mul", out.add("Swish", gate, **self.attrs), value)


class MeanVarianceNormalization(Decomposed):
    names = ("MeanVarianceNormalization",)
    since = 9
    attributes = {"axes": (0, 2, 3), "epsilon": 1e-9}

    def decompose(self, out: Decomposition, x: str) -> str:
        over = {"axes": self.attrs["axes"]} if self.attrs["axes"] else {}
        centred = out.add("Sub", x, out.add("ReduceMean", x, opset=13, **over))
        deviation = out.add("Sqrt", out.add("ReduceMean", out.add("Mul", centred, centred), opset=13, **over))
        return out.add("Div", centred, out.plus(deviation, _number_like(out, self.attrs["epsilon"], x)))


class Bernoulli(Decomposed):
    names = ("Bernoulli",)
    attributes = {"dtype": None, "seed": None}

    def decompose(self, out: Decomposition, x: str) -> str:
        seed = {} if self.attrs["seed"] is None else {"seed": self.attrs["seed"]}
        won = out.add("Less", out.add("RandomUniformLike", x, **seed), x)
        dtype = self.attrs["dtype"]
        return out.add("CastLike", won, x) if dtype is None else out.add("Cast", won, to=dtype)


# An activation that ONNX Runtime's optimizer attaches to a layer, and its parameters in order.
_ATTACHED = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "HardSwish"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


class FusedConv(Decomposed):
    names = ("com.microsoft.FusedConv",)
    attributes = {**Windowed.attributes, "group": 1, "activation": "", "activation_params": (0.0,)}
    arity = (2, 4)

    def decompose(self, out: Decomposition, x: str, weights: str, bias: str, addend: str) -> str:
        attrs, function = dict(self.node.attrs), choice(self.attrs, "activation", "", *_ATTACHED)
        attrs.pop("activation", None)
        values = attrs.pop("activation_params", ())
        y = out.plus(out.add("Conv", x, weights, bias, **attrs), addend)
        if not function:
            return y
        if len(values) != len(_ATTACHED[function]):
            raise ModelError(f"{function} takes {len(_ATTACHED[function])} activation_params, but has {len(values)}")
        return _activated(out, y, function, dict(zip(_ATTACHED[function], values, strict=True)))


class FusedGemm(Decomposed):
    names = ("com.microsoft.FusedGemm",)
    attributes = {
        **{"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0, "activation": ""},
        **dict.fromkeys(["activation_alpha", "activation_beta", "activation_gamma"], 0.0),
    }
    arity = (2, 3)

    def decompose(self, out: Decomposition, *inputs: str) -> str:
        given, function = self.node.attrs, choice(self.attrs, "activation", "", *_ATTACHED)
        y = out.add("Gemm", *inputs, **{name: given[name] for name in given if not name.startswith("activation")})
        parameters = {
            name: given[key] for name in _ATTACHED.get(function, ()) if (key := f"activation_{name}") in given
        }
        return _activated(out, y, function, parameters) if function else y


def _activated(out: Decomposition, x: str, function: str, parameters: dict[str, float]) -> str:
    if function == "Clip":
        return out.add("Clip", x, *[_number_like(out, bound, x) for bound in parameters.values()])
    return out.add(function, x, **parameters)  # type: ignore[arg-type]


def _number_like(out: Decomposition, value: float, x: str) -> str:
    return out.add("CastLike", out.constant(value, np.float32), x)
