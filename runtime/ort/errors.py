"""ONNX Runtime's error classes. Each is also the Weebill error that it stands for."""

from ..errors import CancelledError, InputError, MemoryLimitError, ModelError, UnsupportedError, WeebillError


class Fail(WeebillError):
    """ONNX Runtime's class for whatever has no other."""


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


class RuntimeException(WeebillError):
    """An allocation has failed."""


# ONNX Runtime's class often depends on which of its checks fails first. These are all the classes that it may raise.
class OutOfMemory(Fail, RuntimeException, MemoryLimitError): ...


class Terminated(Fail, CancelledError): ...


class NodeFailure(Fail, RuntimeException, InvalidArgument): ...


class UnreadableModel(InvalidProtobuf, Fail, InvalidArgument): ...


class FaultyModel(InvalidGraph, Fail, InvalidArgument): ...


class UnsupportedModel(NotImplemented, InvalidGraph, Fail): ...


class BindingError(RuntimeError, Fail, InvalidArgument): ...


def translated(error: WeebillError) -> WeebillError:
    """Return the same error as one that an app written for ONNX Runtime catches."""
    kinds = {
        CancelledError: Terminated,
        MemoryLimitError: OutOfMemory,
        UnsupportedError: UnsupportedModel,
        ModelError: FaultyModel,
    }
    wrong_input = InvalidArgument if error.culprit is None else NodeFailure
    return next((theirs for ours, theirs in kinds.items() if isinstance(error, ours)), wrong_input)(str(error))


# Apps name these in their `except` clauses. Nothing here raises them.
class EngineError(WeebillError): ...


class EPFail(WeebillError): ...


class ModelLoaded(WeebillError): ...


class NoModel(WeebillError): ...


class NotFound(WeebillError): ...


class ModelLoadCanceled(WeebillError): ...


class ModelRequiresCompilation(WeebillError): ...


class DeviceReset(WeebillError): ...
