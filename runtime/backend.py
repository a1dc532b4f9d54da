"""ONNX's backend interface: this module can stand wherever an `onnx.backend.base.Backend` is expected."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .dtypes import is_4bit, type_name
from .errors import InputError, UnsupportedError
from .graph import Array
from .loading import load
from .model import Model
from .onnx.file import CURRENT

__all__ = ["BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_SETTINGS = ("threads", "memory_limit", "cache_bytes", "outputs", "precision", "cache_dir")


class _Outputs(tuple[Array, ...]):
    """Results by position or by name, as ONNX's own backends give them."""

    _fields: list[str]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._fields.index(key) if isinstance(key, str) else key)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_fields", ()):
            raise AttributeError(f"there is no output {name!r}")
        return self[name]


class BackendRep:
    """A model that is ready to run."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, inputs: Any, **_: Any) -> tuple[Array, ...]:
        """Run on a mapping of names to arrays, a sequence of arrays in the model's order, or one array."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [info.name for info in self._model.inputs]
            if len(arrays) != len(names):
                raise InputError(f"the model takes {len(names)} inputs, got {len(arrays)}")
            inputs = dict(zip(names, arrays, strict=True))
        results = self._model.run(inputs)
        outputs = _Outputs(results[info.name] for info in self._model.outputs)
        outputs._fields = [info.name for info in self._model.outputs]
        return outputs


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: Any, device: str = "CPU", **options: Any) -> BackendRep:
    """Load a ModelProto, a path or bytes. Of `options`, those that `weebill.load` has are used."""
    if not supports_device(device):
        raise UnsupportedError(f'device "{device}" is not supported, only "CPU"')
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    loaded = load(source, **{name: options[name] for name in _SETTINGS if name in options})
    for info in loaded.inputs + loaded.outputs:
        # The interface passes these as ml_dtypes arrays, where Weebill has int8 and uint8.
        if info.dtype is not None and is_4bit(info.dtype):
            raise UnsupportedError(f"inputs and outputs of type {type_name(info.dtype)} are not supported")
    return BackendRep(loaded)


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    try:
        prepare(model, device, **options)
    except UnsupportedError:
        return False
    return True


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Array, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any, inputs: Any, device: str = "CPU", outputs_info: Sequence[Any] | None = None, **options: Any
) -> tuple[Array, ...]:
    """Run one NodeProto, at the opset in `opset_version` or else the newest."""
    from importlib import import_module

    helper = import_module("onnx.helper")
    if not isinstance(inputs, Mapping):
        names = [name for name in node.input if name]
        if len(inputs) != len(names):
            raise InputError(f"the node takes {len(names)} inputs, got {len(inputs)}")
        inputs = dict(zip(names, inputs, strict=True))
    feed = {name: np.asarray(value) for name, value in inputs.items()}
    graph = helper.make_graph(
        [node],
        "node",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feed.items()],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = {node.domain: 1, "": options.get("opset_version", CURRENT)}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*pair) for pair in opsets.items()])
    return run_model(model, feed, device, **options)
