"""The functions that the elementwise microkernels compute. Their numbers come from pyx/simd/unary.h and binary.h."""

from typing import NamedTuple

from .._kernels import elementwise
from .._kernels.elementwise import *  # noqa: F403


class Activation(NamedTuple):
    """A function of the unary tile, with its parameters."""

    kind: int
    alpha: float = 0.0
    beta: float = 0.0


def fits_epilogue(kind: int) -> bool:
    """Whether a tile can apply this function while its results are in registers."""
    return kind <= elementwise.LEAKY
