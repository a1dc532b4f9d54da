"""Operators that are a few others in a row. Each is decomposed at load, and so runs on their kernels."""

from .decompose import Decomposed, Decomposition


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
        return out.add("Div", centred, out.plus(deviation, out.number_like(self.attrs["epsilon"], x)))


class Bernoulli(Decomposed):
    names = ("Bernoulli",)
    attributes = {"dtype": None, "seed": None}

    def decompose(self, out: Decomposition, x: str) -> str:
        seed = {} if self.attrs["seed"] is None else {"seed": self.attrs["seed"]}
        won = out.add("Less", out.add("RandomUniformLike", x, **seed), x)
        dtype = self.attrs["dtype"]
        return out.add("CastLike", won, x) if dtype is None else out.add("Cast", won, to=dtype)
