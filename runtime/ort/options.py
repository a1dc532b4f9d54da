"""ONNX Runtime's settings. They keep what an app writes, but few have a meaning for Weebill."""

from enum import IntEnum
from typing import Any

from .._kernels.stream import Cancellation
from .left_out import Partial


class _Choice(IntEnum):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class GraphOptimizationLevel(_Choice):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(_Choice):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(_Choice):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Options(Partial):
    logid = ""
    log_severity_level = -1
    log_verbosity_level = 0

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no entry {key!r}")
        return self._entries[key]


class SessionOptions(_Options):
    """For `intra_op_num_threads`, 0 is Weebill's default. docs/switching.md says what else has an effect."""

    intra_op_num_threads = 0
    inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    execution_order = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena = True
    enable_mem_pattern = True
    enable_mem_reuse = True
    enable_profiling = False
    profile_file_prefix = "onnxruntime_profile_"
    optimized_model_filepath = ""
    use_deterministic_compute = False
    use_per_session_threads = True
    _free_sizes: dict[str, int] = {}

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """The session then describes its inputs and outputs with this size."""
        self._free_sizes = self._free_sizes | {name: value}

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """Weebill plans for the sizes that it is given, so it needs no promise about them."""

    def has_providers(self) -> bool:
        return False


class RunOptions(_Options):
    """Only `terminate` has an effect: the runs that use these options fail as soon as it is set, until it is unset."""

    only_execute_path_to_fetches = False
    training_mode = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._get_entry

    def __init__(self) -> None:
        super().__init__()
        self._cancellation = Cancellation()

    @property
    def terminate(self) -> bool:
        return self._cancellation.requested

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._cancellation.requested = value

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cancellation": None, "terminate": self.terminate}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _cancellation=Cancellation())
        self.terminate = vars(self).pop("terminate", False)
