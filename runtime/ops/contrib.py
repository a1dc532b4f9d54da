"""The simple fused operators that ONNX Runtime's optimizer writes into models. Each is spelled out again at load."""

from .decompose import Decomposed, Decomposition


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

    def decompose(self, out: Decomposition, *inputs: str) -> list[str]:
        x, skip, scale, shift, bias = inputs
        total = out.plus(out.plus(x, bias), skip)
        return [out.add("LayerNormalization", total, scale, shift, epsilon=self.attrs["epsilon"]), "", "", total]


class SkipSimplifiedLayerNormalization(Contrib):
    names = ("com.microsoft.SkipSimplifiedLayerNormalization",)
    attributes = {"epsilon": 1e-12}
    arity = (3, 4)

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
        codes, scale, zero = quantized = [out.editor.name() for _ in range(3)]
        out.add("DynamicQuantizeLinear", x, outputs=quantized)
        return [scaled_product(out, codes, weights, scale, scales, zero, zeros, bias)]


def scaled_product(out: Decomposition, *inputs: str) -> str:
    """The floats that a product of codes stands for. The inputs are MatMulIntegerToFloat's."""
    x, weights, x_scale, scales, x_zero, zeros, bias = inputs
    sums = out.add("Cast", out.add("MatMulInteger", x, weights, x_zero, zeros), to=1)
    return out.plus(out.add("Mul", sums, out.add("Mul", x_scale, scales)), bias)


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
