"""The functions that the elementwise microkernels compute. Their numbers come from pyx/simd/unary.h and binary.h."""

from .._kernels import elementwise
from .._kernels.elementwise import *  # noqa: F403
from ..steps.deferred import Activation as Activation


def fits_epilogue(kind: int) -> bool:
    """Return whether a microkernel can apply this function while its results are in registers."""
    return kind <= elementwise.LEAKY


def is_tiny(value: float) -> bool:
    """Return whether a constant is subnormal, or so small that its product with an ordinary number may be."""
    return 0 < abs(value) < 2**-64


def needs_subnormals(function: Activation) -> bool:
    """Return whether a function must stay out of the kernels for sums of products, which flush subnormals to zero."""
    underflows = function.kind in (elementwise.EXP, elementwise.SQUARE, elementwise.RECIPROCAL)
    return underflows or is_tiny(function.alpha) or is_tiny(function.beta)
