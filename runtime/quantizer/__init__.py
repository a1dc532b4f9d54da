"""From a float model and samples to a quantized model.

quantization  leads the work from start to end          source        reads the model, and writes the result
samples       reads the samples                         evaluation    splits them, and judges a model on them
layers        finds the weights                         forms         defines what the search chooses among
matrices      offers the forms of matrices and tables   network       offers those of convolutions
regions       finds the tensors that stay int8          ranges        chooses their scales
calibration   observes tensors inside a run             augmentation  varies the pictures that it sees
rounding      rounds weights                            bias          corrects biases
pricing       estimates each form's time on the target  search        picks forms by measured error
float16       marks and simulates float16 layers        opsets        finds the lowest opset for the result
blocks        offers the forms of dynamic matrices      gptq          rounds by the Hessian of a layer's inputs
"""

import os
from collections.abc import Sequence

import numpy as np

from .._kernels.stream import current_isa
from ..accuracy.guard import MeasureChoice, check_choice
from ..costs import TARGETS
from ..engine.feed import quoted
from ..errors import InputError, UnsupportedError
from ..files.containers import is_container
from ..files.destinations import check_spares, check_writable
from ..files.pictures import PictureOptions
from ..graph import Graph
from ..model import Model, Settings
from ..onnx.reader import ModelSource
from ..passes import optimize
from ..system.atomic import replacing
from ..system.threads import thread_count
from . import opsets
from .evaluation import Evaluation
from .forms import Job, takes_int4
from .layers import WeightView, find_weights
from .progress import Progress, ProgressCallback
from .quantization import Quantization
from .report import Report, judged
from .samples import Samples, SampleSource, Spool
from .source import FloatModel


def quantize_model(
    source: ModelSource,
    samples: "Samples | None",
    output: str | os.PathLike[str],
    *,
    max_error: float | None = None,
    measure: MeasureChoice = None,
    target: str | None = None,
    weights_only: bool = False,
    bits: int = 8,
    dynamic: bool = False,
    size: tuple[int, int] | None = None,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    bgr: bool = False,
    letterbox: bool = False,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
) -> Report:
    """Write a quantized copy of a model to `output`, and report on it.

    `samples` is a folder of .npz, .npy or picture files, or an iterable of feeds, arrays or paths, which is read once.
    `size`, `mean`, `std`, `bgr` and `letterbox` say how pictures are read. With `weights_only` or `dynamic`, in 8 or 4
    `bits`, `samples` may be None.

    Layers step back towards float until each output's error is within its bound. `measure` is the name of a measure,
    a dict of such names by output, or a function of the quantized and the float model's outputs that returns an error.
    `max_error` is its bound; alone, it bounds the relative error. `target` names the CPU that the model is for, such
    as "pi5", if that is not this one.

    `progress` is called with a stage's name, the steps done, and all of them or None.
    """
    _check_arguments(samples, output, weights_only, bits, dynamic)
    _check_guard(samples, measure, max_error, target)
    reading = _picture_options(size, mean, std)._replace(bgr=bgr, letterbox=letterbox)
    settings = Settings(None if threads is None else thread_count(threads))
    check_writable(output)
    mode = "weights" if weights_only else "dynamic" if dynamic else "static"
    original, found = _read(source, mode, bits, unread=samples is None and dynamic)
    check_spares(output, original.paths)

    def start(graph: Graph) -> Model:
        return Model(optimize(graph), settings)

    graph, cpu = original.graph, current_isa().target if target is None else TARGETS[target]
    job = Job(graph, mode, bits, (), start, cpu, Progress(progress))
    with np.errstate(under="ignore"), Spool(output) as spool:
        if samples is None:
            data, report = Quantization(original, found, job).unmeasured()
        else:
            _refuse_containers(original)
            feeds = SampleSource(samples, tuple(graph.inputs), reading, output, spool)
            evaluation = Evaluation(start(graph.copy()), feeds, spool, job.progress, measure, max_error, bits)
            job = job._replace(calibration=evaluation.calibration)
            data, report = Quantization(original, found, job).guarded(evaluation, threads)
    with replacing(output) as file:
        file.write(data)
    return judged(report._replace(target=target), weights_only)


def _read(source: ModelSource, mode: str, bits: int, unread: bool) -> tuple[FloatModel, list[WeightView]]:
    """Return the model at the lowest opset that its forms need, and its weights.

    `unread` leaves large ones in the file.
    """
    original = FloatModel(source, opsets.LEAST, unread)
    found = find_weights(original.graph)
    if mode == "weights" and bits == 4 and any(map(takes_int4, found)):
        del original, found
        original = FloatModel(source, opsets.INT4, unread)
        found = find_weights(original.graph)
    if not found:
        raise UnsupportedError(f"{original.name}: it has no layer with constant float32 or float16 weights to quantize")
    return original, found


def _refuse_containers(original: FloatModel) -> None:
    if others := [info.name for info in original.graph.inputs + original.graph.outputs if is_container(info)]:
        raise UnsupportedError(
            f"{original.name}: only tensors can be measured, and {quoted(others[:1])} is none. "
            "Choose weights-only or dynamic quantization, without samples"
        )


def _check_arguments(samples: object, output: object, weights_only: bool, bits: int, dynamic: bool) -> None:
    if not isinstance(output, str | os.PathLike):
        raise InputError(f"output must be a path, got {type(output).__name__}")
    if weights_only and dynamic:
        raise InputError("choose weights-only or dynamic quantization, not both")
    if bits not in (4, 8) or (bits == 4 and not (weights_only or dynamic)):
        raise InputError(f"bits must be 8, or 4 with weights-only or dynamic quantization; got {bits!r}")
    if samples is None and not (weights_only or dynamic):
        raise InputError("calibration needs samples; without them, choose weights-only or dynamic quantization")


def _check_guard(samples: object, measure: object, max_error: object, target: object) -> None:
    check_choice(measure, max_error)
    if samples is None and (measure is not None or max_error is not None):
        raise InputError("a measure or a largest error needs samples to measure it on")
    if target is not None and not (isinstance(target, str) and target in TARGETS):
        raise InputError(f"there is no target {target!r:.40}; there are {', '.join(TARGETS)}")


def _picture_options(
    size: tuple[int, int] | None, mean: float | Sequence[float], std: float | Sequence[float]
) -> PictureOptions:
    try:
        if size is not None:
            width, height = map(int, size)
            size = width, height
        means, stds = (tuple(np.array(value, float).reshape(-1).tolist()) for value in (mean, std))
    except (TypeError, ValueError):
        raise InputError("size must be (width, height), and mean and std numbers, or one number a channel") from None
    return PictureOptions(size, means, stds)
