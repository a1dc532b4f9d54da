"""Functions of each element."""

from ..arrays import normal, positive
from ..graphs import op

op("pow_fraction", "Pow", lambda: positive(257, 300), lambda: [0.3])
op("pow_cube", "Pow", lambda: normal(257, 300), lambda: [3.0])
op("pow_tensors", "Pow", lambda: [positive(257, 300), positive(257, 300)])
op("sin", "Sin", lambda: normal(128, 2000, scale=3))
op("sin_large_angles", "Sin", lambda: normal(9, 24000, scale=30000))
op("cos_small", "Cos", lambda: normal(1, 64))
for kind in "Atan", "Tan", "Softsign", "Celu", "ThresholdedRelu", "Sinh", "Mish", "Softplus", "Elu", "Round":
    op(kind.lower(), kind, lambda: normal(257, 300, scale=0.3))
op("log", "Log", lambda: positive(257, 300))
op("mod_f32", "Mod", lambda: positive(9, 24000), lambda: [1.0], fmod=1)
op("prelu", "PRelu", lambda: normal(1, 64, 56, 56), lambda: [normal(64, 1, 1)])
op("mul_broadcast_last3", "Mul", lambda: normal(1, 480, 640, 3), lambda: [normal(3)])
op("mul_broadcast_pairs", "Mul", lambda: [normal(1, 257, 300, 2), normal(1, 257, 300, 1)])
op("sub_pairwise", "Sub", lambda: [normal(512, 1, 3), normal(1, 512, 3)])
op("randomnormal", "RandomNormalLike", lambda: normal(1, 192, 400), tolerance=10)
