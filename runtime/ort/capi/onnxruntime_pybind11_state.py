"""ONNX Runtime's error classes. Each is also the Weebill error that it stands for."""

from ...errors import InputError, MemoryLimitError, ModelError, UnsupportedError, WeebillError


class Fail(WeebillError):
    """The run was cancelled, or needs more memory than there is."""


class OutOfMemory(Fail, MemoryLimitError):
    """The `Fail` that running out of memory raises."""


class InvalidArgument(InputError):
    """A feed or an argument is wrong."""


class NoSuchFile(ModelError):
    """The model's file is missing."""


class InvalidProtobuf(ModelError):
    """The file is not ONNX, or is damaged."""


class InvalidGraph(ModelError):
    """The file can be read, but its graph is wrong."""


class NotImplemented(UnsupportedError):
    """The model uses something that Weebill lacks."""


# Apps name these in their `except` clauses. Nothing here raises them.
class RuntimeException(WeebillError): ...


class EngineError(WeebillError): ...


class EPFail(WeebillError): ...


class ModelLoaded(WeebillError): ...


class NoModel(WeebillError): ...


class NotFound(WeebillError): ...


class ModelLoadCanceled(WeebillError): ...


class ModelRequiresCompilation(WeebillError): ...


class DeviceReset(WeebillError): ...
