"""The simple fused operators that ONNX Runtime's optimizer writes into models. Each is decomposed at load."""

from ..errors import ModelError
from .checks import choice
from .decompose import Decomposed, Decomposition
from .window import Windowed


class Contrib(Decomposed):
    least_opset = 20


class BiasGelu(Contrib):
    names = ("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
    arity = (1, 2)

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        return [out.add("Gelu", out.plus(*inputs), approximate="tanh" if "Fast" in self.node.op else "none")]


class QuickGelu(Contrib):
    names = ("com.microsoft.QuickGelu",)
    attributes = {"alpha": 1.702}

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        return [out.add("Mul", *inputs, out.add("Sigmoid", out.times(inputs[0], self.attrs["alpha"])))]


class SkipLayerNormalization(Contrib):
    names = ("com.microsoft.SkipLayerNormalization",)
    attributes = {"epsilon": 1e-12}
    arity = (3, 5)
    most_outputs = 4

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        x, skip, scale, shift, bias = inputs
        total = out.plus(out.plus(x, bias), skip)
        y, mean, inverse_deviation = (out.editor.name() for _ in range(3))
        outputs = [y, mean, inverse_deviation] if any(self.node.outputs[1:3]) else [y]
        out.add("LayerNormalization", total, scale, shift, outputs=outputs, epsilon=self.attrs["epsilon"])
        return [y, mean, inverse_deviation, total]


class SkipSimplifiedLayerNormalization(Contrib):
    names = ("com.microsoft.SkipSimplifiedLayerNormalization",)
    attributes = {"epsilon": 1e-12}
    arity = (3, 4)
    most_outputs = 4

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        x, skip, scale, bias = inputs
        total = out.plus(out.plus(x, bias), skip)
        return [out.add("SimplifiedLayerNormalization", total, scale, epsilon=self.attrs["epsilon"]), "", "", total]


class MatMulIntegerToFloat(Contrib):
    names = ("com.microsoft.MatMulIntegerToFloat",)
    arity = (4, 7)

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        return [scaled_product(out, *inputs)]


class DynamicQuantizeMatMul(Contrib):
    names = ("com.microsoft.DynamicQuantizeMatMul",)
    arity = (3, 5)

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        x, weights, scales, zeros, bias = inputs
        quantized_x, scale, zero = outputs = [out.editor.name() for _ in range(3)]
        out.add("DynamicQuantizeLinear", x, outputs=outputs)
        return [scaled_product(out, quantized_x, weights, scale, scales, zero, zeros, bias)]


def scaled_product(out: Decomposition, *inputs: str) -> str:
    """Multiply two quantized matrices and dequantize the result. The inputs are MatMulIntegerToFloat's."""
    x, weights, x_scale, scales, x_zero, zeros, bias = inputs
    accumulators = out.add("Cast", out.add("MatMulInteger", x, weights, x_zero, zeros), to=1)
    return out.plus(out.add("Mul", accumulators, out.add("Mul", x_scale, scales)), bias)


class FusedMatMul(Contrib):
    names = ("com.microsoft.FusedMatMul",)
    attributes = {"alpha": 1.0, "transA": 0, "transB": 0, "transBatchA": 0, "transBatchB": 0}
    arity = (2, 2)

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        # Einsum can name these axes without knowing the rank.
        operands = []
        for x, side in zip(inputs, "AB", strict=True):
            source = "i...j" if self.attrs[f"transBatch{side}"] else "...ij"
            equation = f"{source}->...{'ji' if self.attrs[f'trans{side}'] else 'ij'}"
            operands.append(x if equation == "...ij->...ij" else out.add("Einsum", x, equation=equation))
        return [out.times(out.add("MatMul", *operands), self.attrs["alpha"])]


# The activations that ONNX Runtime's optimizer fuses into a layer, each with its parameters in order.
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
        attrs, function = self.node.attrs, choice(self.attrs, "activation", "", *_ATTACHED)
        y = out.add("Gemm", *inputs, **{name: attrs[name] for name in attrs if not name.startswith("activation")})
        keys = {name: f"activation_{name}" for name in _ATTACHED.get(function, ())}
        parameters = {name: attrs[key] for name, key in keys.items() if key in attrs}
        return _activated(out, y, function, parameters) if function else y


def _activated(out: Decomposition, x: str, function: str, parameters: dict[str, float]) -> str:
    if function == "Clip":
        return out.add("Clip", x, *[out.number_like(bound, x) for bound in parameters.values()])
    return out.add(function, x, **parameters)  # type: ignore[arg-type]
