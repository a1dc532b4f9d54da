"""The element type of a quantized tensor, which carries the tensor's scale and zero point."""

import numpy as np

from .._kernels.pixelwise import INT8_OFFSET as INT8_OFFSET
from ..graph import Array, DType
from ..records import NamedTuple
from .tensor import FLOAT

INT8_STORAGE = np.dtype(np.int8 if INT8_OFFSET else np.uint8)
"""How an int8 tensor is held inside a plan: as this CPU's dot products take it, signed on ARM and unsigned on x86.

An element is its quantized value less `INT8_OFFSET`.
"""


class QuantParams(NamedTuple):
    """The quantized values from 0 to `highest` stand for (value - zero_point) * scale.

    They are counted from 0 whatever their type in the file, so a signed zero point of -128 is 0 here.
    """

    scale: float
    zero_point: int
    highest: int = 255

    def quantize(self, floats: "Array | tuple[float, ...]") -> Array:
        """Return the nearest 8-bit values, with ties to even."""
        with np.errstate(over="ignore"):
            steps = np.rint(np.asarray(floats, FLOAT) / np.float32(self.scale))
        return np.asarray(np.clip(steps + self.zero_point, 0, self.highest), np.uint8)

    def floats(self) -> Array:
        """Return what each quantized value stands for."""
        return np.arange(-self.zero_point, self.highest + 1 - self.zero_point, dtype=FLOAT) * np.float32(self.scale)


def quantized_type(params: QuantParams) -> DType:
    """Return the type of an int8 tensor. An operator that passes its input's dtype on so passes the parameters on.

    As with the other marks of dtypes.py, `==` ignores them.
    """
    return np.dtype(INT8_STORAGE.type, metadata={"onnx": "qint8", "params": params})


def quant_params(dtype: DType) -> QuantParams:
    assert dtype.metadata is not None, "the tensor is not quantized"
    params: QuantParams = dtype.metadata["params"]
    return params
