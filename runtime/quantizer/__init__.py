"""From a float model and samples to a quantized model.

source     reads the model, and writes the result      layers       finds its weights
feeds      reads the samples                           variations   degrades pictures
survey     runs them: calibration, and references      calibration  observes the layers' inputs
choices    lists the forms that each layer may take    forms        writes each as operators
search     picks among them by measured error          rounding     computes scales and codes
opsets     finds the lowest opset for the result
"""

import os
from collections.abc import Sequence
from numbers import Real

import numpy as np

from ..engine.feed import quoted
from ..errors import InputError, UnsupportedError
from ..files.atomic import replacing
from ..files.containers import is_container
from ..files.destinations import check_spares, check_writable
from ..files.pictures import PictureOptions
from ..graph import Graph
from ..loading import load
from ..model import Model, Settings
from ..onnx.reader import ModelSource
from ..passes import optimize
from ..system.threads import thread_count
from . import opsets
from .choices import ladders, takes_int4
from .forms import quantized
from .layers import Layer, find_weights, tied
from .measures import seconds
from .report import Report, judged
from .samples import Feeds, Samples
from .search import Search, chosen
from .source import FloatModel
from .survey import Progress, Survey

MAX_ERROR = 0.03
_UNMEASURED = "Time and error were not measured: that needs samples. Check the model's results before you use it."


def quantize_model(
    source: ModelSource,
    samples: "Samples | None",
    output: str | os.PathLike[str],
    *,
    max_error: float | None = None,
    weights_only: bool = False,
    bits: int = 8,
    dynamic: bool = False,
    size: tuple[int, int] | None = None,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    bgr: bool = False,
    letterbox: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write a quantized copy of a model to `output`, and report on it.

    `samples` is a folder of .npz, .npy or picture files, or an iterable of feeds, arrays or paths, which is read once.
    `size`, `mean`, `std`, `bgr` and `letterbox` say how pictures are read. Layers stay in float until the relative
    error of the outputs, on samples kept out of calibration, is at most `max_error`. With `weights_only`, in 8 or 4
    `bits`, or with `dynamic`, `samples` may be None.

    `progress` is called with a stage's name, the steps done, and all of them or None.
    """
    _check_arguments(samples, output, max_error, weights_only, bits, dynamic)
    settings = Settings(None if threads is None else thread_count(threads))
    progress = progress or (lambda stage, done, total: None)
    original = FloatModel(source, opsets.LEAST)
    check_writable(output)
    check_spares(output, original.paths)
    if bits == 4 and any(map(takes_int4, find_weights(original.graph))):
        original = FloatModel(source, opsets.INT4)
    graph = original.graph
    found = tied(find_weights(graph)) if weights_only else find_weights(graph)
    if not found:
        raise UnsupportedError(f"{original.name}: it has no layer with constant float32 or float16 weights to quantize")
    mode = "weights" if weights_only else "dynamic" if dynamic else "static"

    def start(graph: Graph) -> Model:
        return Model(optimize(graph), settings)

    survey = error = place = None
    if samples is not None:
        if others := [info.name for info in graph.inputs + graph.outputs if is_container(info)]:
            raise UnsupportedError(
                f"{original.name}: only tensors can be measured, and {quoted(others[:1])} is none. "
                "Choose weights-only or dynamic quantization, without samples"
            )
        reading = _picture_options(size, mean, std)._replace(bgr=bgr, letterbox=letterbox)
        feeds = Feeds(samples, tuple(graph.inputs), reading, output)
        survey = Survey(graph, [weights for weights in found if isinstance(weights, Layer)], start)
        survey.take(feeds, progress)
    with np.errstate(under="ignore"):
        steps = ladders(found, None if survey is None else survey.statistics, mode, bits)
        for index, form in enumerate(forms := chosen(steps)):
            _ = form.code
            progress("rounding weights", index + 1, len(forms))
        if survey is not None:
            max_error = MAX_ERROR if max_error is None else float(max_error)
            if (noise := survey.kept.error(survey.model).amount) > max_error:
                raise InputError(
                    f"{original.name}: two runs on one sample differ by {noise:.2g}, so no error can be measured. "
                    "Give samples that turn its random numbers off, or quantize it without samples"
                )
            Search(survey, lambda forms: start(quantized(graph, forms)), progress).hold(steps, max_error)
    data = original.to_bytes(quantized(graph, chosen(steps)))
    result = load(data, threads=threads, precision="float32", cache_dir="")
    times: Sequence[float | None] = (None, None)
    if survey is not None:
        error, place = survey.kept.error(result)
        times = seconds([survey.model, result], survey.kept.feeds[0])
    with replacing(output) as file:
        file.write(data)
    notes = (_UNMEASURED,) if survey is None else tuple(survey.notes())
    layers = tuple(step.report() for step in steps)
    report = Report(original.size, len(data), times[0], times[1], error, max_error, layers, notes, worst=place or "")
    return judged(report, weights_only)


def _check_arguments(
    samples: object, output: object, max_error: object, weights_only: bool, bits: int, dynamic: bool
) -> None:
    if not isinstance(output, str | os.PathLike):
        raise InputError(f"output must be a path, got {type(output).__name__}")
    if weights_only and dynamic:
        raise InputError("choose weights-only or dynamic quantization, not both")
    if bits not in (4, 8) or (bits == 4 and not weights_only):
        raise InputError(f"bits must be 8, or 4 with weights-only quantization; got {bits!r}")
    if samples is None and not (weights_only or dynamic):
        raise InputError("calibration needs samples; without them, choose weights-only or dynamic quantization")
    if max_error is not None and not (isinstance(max_error, Real) and float(max_error) >= 0):
        raise InputError(f"the largest error must be a number from 0 up, got {max_error!r}")
    if max_error is not None and samples is None:
        raise InputError("a largest error needs samples to measure it on")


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
