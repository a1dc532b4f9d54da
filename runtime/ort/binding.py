"""ONNX Runtime's IOBinding: inputs and outputs that stay where the app has put them."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from .._kernels.stream import overlapping
from ..engine.core import Engine
from ..graph import Array
from .errors import BindingError
from .left_out import Partial
from .values import OrtValue, array_at, check_device, dtype_of


class IOBinding(Partial):
    """Each run reads the bound inputs as they are then, and writes an output that has a buffer straight into it."""

    def __init__(self, session: Any) -> None:
        self._input_names = {arg.name for arg in (*session.get_inputs(), *session.get_overridable_initializers())}
        self._output_positions: dict[str, int] = session._output_positions()
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, Array] = {}
        """Where the outputs go: the app's memory, or for the `_unplaced` ones the arrays of the last run."""
        self._unplaced: set[str] = set()
        self._shared: dict[str, str] | None = None
        """The input that shares its buffer with each of these outputs. Binding anything makes it None."""

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise BindingError(f"the model has no input {name!r}; its inputs are {sorted(self._input_names)}")
        self._inputs[name] = arr_on_cpu._value if isinstance(arr_on_cpu, OrtValue) else arr_on_cpu
        self._shared = None

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        check_device(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, shape, dtype_of(element_type)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, the next run makes an array, on the CPU whatever the device. Later runs update it."""
        if buffer_ptr is None:
            self._check_output(name)
            self._outputs[name] = OrtValue(None)
            self._unplaced.add(name)
            self._buffers.pop(name, None)
            self._shared = None
            return
        if element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs its element_type and its shape")
        check_device(device_type)
        self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, shape, dtype_of(element_type))))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._check_output(name)
        self._buffers[name], self._outputs[name] = ortvalue.numpy(), ortvalue
        self._unplaced.discard(name)
        self._shared = None

    def _find_shared_buffers(self, engine: Engine) -> dict[str, str]:
        """Return the pairs of a present and a past with one buffer. A run writes only their new tokens."""
        self._shared = {}
        placed = {name: x for name, x in self._buffers.items() if name not in self._unplaced}
        if placed and overlapping([x for x in (*placed.values(), *self._inputs.values()) if type(x) is np.ndarray]):
            from ..engine.variants import shared_buffers

            self._shared = shared_buffers(engine, self._inputs, placed)
        return self._shared

    def _check_output(self, name: str) -> None:
        if name not in self._output_positions:
            raise BindingError(f"the model has no output {name!r}; its outputs are {[*self._output_positions]}")

    def _keep(self, results: list[Any]) -> None:
        """Put a run's results into the values of the outputs without a buffer, which the app may be holding."""
        for name in self._unplaced:
            result = self._outputs[name]._value = results[self._output_positions[name]]
            if isinstance(result, np.ndarray):
                self._buffers[name] = result

    def get_outputs(self) -> list[OrtValue]:
        """Return the bound outputs, in the order in which they were first bound."""
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [deepcopy(value._value) for value in self._outputs.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs, self._shared = {}, None

    def clear_binding_outputs(self) -> None:
        self._outputs, self._buffers, self._unplaced, self._shared = {}, {}, set(), None

    def synchronize_inputs(self) -> None:
        """Do nothing, since the CPU has no transfers to wait for."""

    synchronize_outputs = synchronize_inputs


SessionIOBinding = IOBinding
