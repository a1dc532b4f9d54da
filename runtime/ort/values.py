"""ONNX Runtime's OrtValue: an array, or whatever else a model takes or gives, that is shared and never copied."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dtypes import STRING, element_type, onnx_name, type_code, type_name
from ..graph import Array, DType
from .errors import BindingError
from .left_out import Partial


def dtype_of(kind: Any) -> DType:
    """Return the type that an app means by a NumPy type, or by ONNX's number for one."""
    return element_type(kind) if isinstance(kind, int) else np.dtype(kind)


def type_string(dtype: "DType | None") -> str:
    return "tensor(undefined)" if dtype is None else onnx_name(STRING if dtype.kind == "U" else dtype)


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise BindingError(f"Weebill runs on the CPU only, so it has no memory on the device {device_type!r}")


class OrtDevice(Partial):
    """The only device that there is, which is the CPU."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        check_device(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    device_type = device_mem_type = device_vendor_id = device_id


class OrtValue(Partial):
    def __init__(self, value: Any, numpy_obj: "Array | None" = None) -> None:
        self._value: Any = value._value if isinstance(value, OrtValue) else value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        """Return a value over the same bytes, read as another type of their size."""
        if (dtype := element_type(onnx_element_type)).itemsize != data.itemsize:
            raise BindingError(f"an array of {data.dtype} cannot be read as {type_name(dtype)}")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        check_device(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        array = np.from_dlpack(data._value if isinstance(data, OrtValue) else data)
        if not array.flags.c_contiguous:
            raise BindingError("only a contiguous tensor can be shared")
        # NumPy before 2.2 marks whatever comes through DLPack as read-only.
        return cls(array_at(array.ctypes.data, array.shape, array.dtype, array))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise BindingError("the value is not a tensor" if self.has_value() else "the value is empty")
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        own, new = self.numpy(), np.asarray(data)
        if (new.dtype, new.size) != (own.dtype, own.size):
            raise BindingError(f"it holds {own.size} of {own.dtype}, and cannot take {new.size} of {new.dtype}")
        own[...] = new.reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def data_type(self) -> str:
        if self.is_tensor_sequence():
            return f"seq({type_string(self._value[0].dtype if self._value else None)})"
        return type_string(self.numpy().dtype)

    def element_type(self) -> int:
        return type_code((self._value[0] if self.is_tensor_sequence() else self.numpy()).dtype)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(item, np.ndarray) for item in self._value)

    def is_sparse_tensor(self) -> bool:
        return False

    def _get_c_value(self) -> "OrtValue":
        """ONNX Runtime wraps an object of its compiled module, which apps reach for."""
        return self

    _ortvalue = property(_get_c_value)

    def to_dlpack(self) -> Any:
        return self.__dlpack__()


class _Memory:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__ = interface
        self._owner = owner


def array_at(address: int, shape: Sequence[int], dtype: DType, owner: object = None) -> Array:
    """Return the caller's memory as an array. Nothing can tell whether it is really there."""
    sizes = tuple(map(int, shape))
    if min(sizes, default=0) < 0 or not (address or 0 in sizes):
        raise BindingError(f"there can be no tensor of shape {list(sizes)} at address {address}")
    if 0 in sizes:
        return np.empty(sizes, dtype)
    if dtype.kind not in "biuf":
        raise BindingError(f"only numbers can be bound by their address, not {dtype}")
    return np.asarray(_Memory({"version": 3, "shape": sizes, "typestr": dtype.str, "data": (address, False)}, owner))


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
