"""The guard: which measure and bound each output gets, and what they say of a model on some samples."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf, isnan
from numbers import Real
from typing import NamedTuple, TypeAlias

import numpy as np

from ..engine.feed import quoted
from ..errors import InputError
from ..graph import Array
from .detections import layout_of
from .difference import is_blank
from .measures import MEASURES, RUINED, Measure, Score, class_axis, is_distribution, is_fraction

Tensors: TypeAlias = Mapping[str, Array]
UserMeasure: TypeAlias = Callable[[Tensors, Tensors], float]
"""A user's measure takes all outputs of the quantized model and of the float one for a sample, and returns an error."""
MeasureChoice: TypeAlias = str | Mapping[str, str] | UserMeasure | None

LEAST_SOUND = 4000
"""The fewest samples in an output that is taken for sound: a quarter of a second at 16 kHz."""
_EMBEDDING = re.compile("embed|hidden|pooler", re.IGNORECASE)


class Finding(NamedTuple):
    """The error of one output. `output` is empty for a function of the user's, which sees all of them."""

    output: str
    measure: str
    error: float
    bound: float
    loss: float = 0.0

    @property
    def excess(self) -> float:
        """Return the error over its bound."""
        if self.bound:
            return self.error / self.bound
        return inf if self.error else 0.0

    @property
    def title(self) -> str:
        """Return the measure, what it means, and where it was taken."""
        meaning = f" ({MEASURES[self.measure].meaning})" if self.measure in MEASURES else ""
        place = f" in {quoted([self.output])}" if self.output else ""
        return f"{self.measure}{meaning}{place}"

    def __str__(self) -> str:
        return f"{self.title}: {self.error:.3g}, at most {self.bound:g}"


def worst(findings: Iterable[Finding]) -> Finding:
    """Return the finding that is nearest to its bound, or furthest over it."""
    return max(findings, key=lambda finding: finding.excess)


def default_measure(name: str, y: Array, takes_tokens: bool) -> str:
    """Return the measure for an output, by the first rule that fits. docs/quantization.md has the same table."""
    if y.dtype.kind != "f":
        return "relative" if y.dtype in (np.int8, np.uint8) else "labels"
    if layout_of(y):
        return "boxes"
    is_image = y.ndim == 4 and min(y.shape[2:]) >= 16 and not is_distribution(y)
    if is_image and ((y.shape[1] == 1 and _is_mask(y)) or (y.shape[1] > 1 and is_distribution(y, 1))):
        return "iou"
    if "logits" in name.lower() or (y.size > 1 and is_distribution(y, class_axis(y))):
        return "kl"
    if _EMBEDDING.search(name):
        return "pooled-cosine" if y.ndim == 3 and takes_tokens else "cosine"
    if y.size >= LEAST_SOUND and y.size == max(y.shape) and -1.5 < y.min() < 0 < y.max() < 1.5 and _is_smooth(y):
        return "spectrum"
    return "relative"


def _is_mask(y: Array) -> bool:
    """A mask is from 0 to 1 and mostly decided, which a grey picture or a map of depths is not."""
    return is_fraction(y) and float(np.mean((y > 0.1) & (y < 0.9))) < 0.2


def _is_smooth(y: Array) -> bool:
    """Neighbouring samples of sound are alike, which those of a long embedding are not."""
    sound = y.ravel().astype(np.float64)
    return bool((sound[1:] * sound[:-1]).sum() > 0.3 * np.square(sound).sum())


def check_choice(measure: object, bound: object) -> None:
    """Refuse a measure or a bound that no model could take."""
    if bound is not None and not (isinstance(bound, Real) and float(bound) >= 0):
        raise InputError(f"the largest error must be a number from 0 up, got {bound!r}")
    if callable(measure):
        if bound is None:
            raise InputError("a function as the measure has no default bound: give max_error")
    elif measure is not None:
        for name in measure.values() if isinstance(measure, Mapping) else [measure]:
            if not isinstance(name, str) or name not in MEASURES:
                raise InputError(f"there is no measure {name!r:.40}; there are {', '.join(MEASURES)}")


class Guard:
    """Judges a model against the float one. `examples` are a few feeds, each with the float model's outputs.

    `measure` is a name for all outputs, names for some of them, or a function. `bound` holds for the measures that are
    named. Without any name, it bounds the relative error of every output.
    """

    def __init__(
        self,
        examples: Iterable[tuple[Tensors, Tensors]],
        measure: MeasureChoice = None,
        bound: float | None = None,
        bits: int = 8,
    ) -> None:
        self._function = measure if callable(measure) else None
        self._bound = bound
        defaults = _default_measures(examples)
        # A decoder's cache shows in its logits, and nobody else reads it.
        judged = [name for name in defaults if not name.startswith("present")] or [*defaults]
        named: Mapping[str, str] = {}
        if isinstance(measure, Mapping):
            named = measure
        elif isinstance(measure, str):
            amounts = [name for name in judged if defaults[name] != "labels"]
            named = dict.fromkeys(amounts or judged, measure)
        elif bound is not None:
            named = dict.fromkeys(judged, "relative")
        if unknown := [name for name in named if name not in defaults]:
            raise InputError(f"the model has no output {quoted(unknown)}; its outputs are {quoted([*defaults])}")
        self._checks: dict[str, tuple[Measure, float]] = {}
        for name in dict.fromkeys([*judged, *named]):
            chosen = MEASURES[named.get(name, defaults[name])]
            default_bound = chosen.bounds[0] if bits > 4 else chosen.bounds[1]
            self._checks[name] = chosen, float(bound) if bound is not None and name in named else default_bound

    def silent_outputs(self, results: Iterable[Tensors]) -> list[str]:
        """Return the outputs in which the float model's `results` hold nothing that their measure reads."""
        silent = [] if self._function else [*self._checks]
        for expected in results:
            silent = [name for name in silent if self._finds_nothing(name, expected[name])]
        return silent

    def _finds_nothing(self, name: str, y: Array) -> bool:
        measure, _ = self._checks[name]
        try:
            return is_blank(y) or measure.finds_nothing(y)
        except InputError as error:
            raise InputError(f"output {quoted([name])}: {error}") from None

    def judge(self, pairs: Iterable[tuple[Tensors | None, Tensors]]) -> list[Finding]:
        """Judge the model's outputs, or None where it failed, against the float model's, on one or more samples."""
        if self._function is not None:
            scores = [self._call(found, expected) for found, expected in pairs]
            return [_finding("", getattr(self._function, "__name__", "function"), scores, float(self._bound or 0))]
        by_output: dict[str, list[Score]] = {name: [] for name in self._checks}
        for found, expected in pairs:
            for name, scores in by_output.items():
                scores.append(RUINED if found is None else self._score(name, found[name], expected[name]))
        return [
            _finding(name, measure.name, by_output[name], bound, measure.takes_worst)
            for name, (measure, bound) in self._checks.items()
        ]

    def _call(self, found: Tensors | None, expected: Tensors) -> Score:
        assert self._function is not None
        error = inf if found is None else self._function(found, expected)
        if not isinstance(error, Real) or float(error) < 0:
            raise InputError(f"the measure must return a number from 0 up, but returned {error!r:.40}")
        return RUINED if isnan(error) else Score(float(error), float(error))

    def _score(self, name: str, found: Array, expected: Array) -> Score:
        measure, _ = self._checks[name]
        if found.shape != expected.shape:
            resized = np.count_nonzero(np.subtract(found.shape, expected.shape)) if found.ndim == expected.ndim else inf
            if not measure.any_shape or resized > 1:
                return RUINED
        elif np.array_equal(found, expected, equal_nan=expected.dtype.kind == "f"):
            return Score(0.0, 0.0)
        has_nonfinite = expected.dtype.kind == "f" and not np.isfinite(found).all()
        if has_nonfinite and (found.shape != expected.shape or (np.isfinite(expected) & ~np.isfinite(found)).any()):
            return RUINED
        try:
            with np.errstate(all="ignore"):
                score = measure.score(found, expected)
        except InputError as error:
            raise InputError(f"output {quoted([name])}: {error}") from None
        return RUINED if isnan(score.error + score.loss) else score


def _default_measures(examples: Iterable[tuple[Tensors, Tensors]]) -> dict[str, str]:
    """Return each output's default measure: the relative error, unless all examples that hold something agree."""
    votes: dict[str, set[str]] = {}
    for feed, results in examples:
        takes_tokens = all(np.asarray(x).dtype.kind in "biu" for x in feed.values())
        for name, y in results.items():
            votes.setdefault(name, set())
            if not is_blank(y):
                votes[name].add(default_measure(name, y, takes_tokens))
    return {name: names.pop() if len(names) == 1 else "relative" for name, names in votes.items()}


def _finding(output: str, measure: str, scores: Sequence[Score], bound: float, takes_worst: bool = False) -> Finding:
    errors, losses = zip(*scores, strict=True)
    error = max(errors) if takes_worst else sum(errors) / len(errors)
    return Finding(output, measure, float(error), bound, float(sum(losses) / len(losses)))
