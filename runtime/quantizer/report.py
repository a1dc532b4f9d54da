"""What `quantize_model` returns."""

import shlex
from collections import Counter
from typing import NamedTuple

from ..accuracy.guard import Finding
from ..errors import printable

_LISTED_LAYERS = 20


class LayerReport(NamedTuple):
    """`form` is "int8", "dynamic int8", "int8 weights", "int4 weights", "float" or the like.

    `reason` says why the layer is less quantized than was asked for, and is empty if it is not.
    """

    name: str
    op: str
    form: str
    reason: str


class Alternative(NamedTuple):
    """What a looser bound would give. `time` and `size` are estimates, as shares of the written file's."""

    measure: str
    max_error: float
    time: float
    size: float
    outputs: tuple[str, ...] = ()
    """The outputs that need the looser bound. There are none for a function of the user's."""


class Report(NamedTuple):
    """Sizes are in bytes. Without samples, times and errors are None. `str` gives the text that the command prints."""

    size_before: int
    size_after: int
    seconds_before: float | None
    seconds_after: float | None
    error: float | None
    """The error of the output that is nearest to its bound, `max_error`, by its `measure`."""
    max_error: float | None
    layers: tuple[LayerReport, ...]
    notes: tuple[str, ...] = ()
    worthwhile: bool = True
    worst: str = ""
    """The output that `error` is in."""
    measure: str = ""
    errors: tuple[Finding, ...] = ()
    """Each output's measure, error and bound."""
    held_out: int = 0
    """The samples that the errors are from, if those neither calibrated nor steered the search. Otherwise it is 0."""
    looser: tuple[Alternative, ...] = ()
    target: str | None = None
    estimated_time: float | None = None
    """The time of the layers on the target, as a share of the float model's."""

    @property
    def float_layers(self) -> tuple[str, ...]:
        """The names of the layers that compute in float, whatever their weights are stored as."""
        return tuple(layer.name for layer in self.layers if "weights" in layer.form or "float" in layer.form)

    def __str__(self) -> str:
        lines = [_row("", "float", "quantized", "")]
        ratio = f"{self.size_after / self.size_before:.2f} of the size"
        lines.append(_row("size", _bytes(self.size_before), _bytes(self.size_after), ratio))
        if self.seconds_before and self.seconds_after:
            before, after = (f"{seconds * 1e3:.4g} ms" for seconds in (self.seconds_before, self.seconds_after))
            remark = f"{self.seconds_after / self.seconds_before:.2f} of the time"
            if self.target and self.estimated_time:
                remark += f" here; an estimated {self.estimated_time:.2f} on {self.target}"
            lines.append(_row("time", before, after, remark))
        lines += [
            _row("error", "0", f"{each.error:.3g}", f"at most {each.bound:g}, {each.title}") for each in self.errors
        ]
        counts = Counter(layer.form for layer in self.layers)
        lines.append("layers: " + ", ".join(f"{count} {form}" for form, count in counts.most_common()))
        lines += self._reasons()
        for each in self.looser:
            gains = f"about {each.time:.2f} of this file's time and {each.size:.2f} of its size"
            lines.append(f"{self._options(each)} would give {gains}")
        return "\n".join([*lines, *self.notes])

    def _options(self, looser: Alternative) -> str:
        """Return what asks for a looser bound, as the user would type it."""
        if not looser.outputs:
            return f"max_error={looser.max_error:g}"
        measures = [looser.measure]
        if len(self.errors) > 1:
            measures = [shlex.quote(f"{printable(output)}={looser.measure}") for output in looser.outputs]
        return "".join(f"--measure {measure} " for measure in measures) + f"--max-error {looser.max_error:g}"

    def _reasons(self) -> list[str]:
        """Describe why layers stepped back, with one line for each reason, whether one layer has it or several."""
        counts = Counter(layer.reason for layer in self.layers if layer.reason)
        lines, stepped_back = [], [layer for layer in self.layers if layer.reason.startswith("as ")]
        if stepped_back:
            lines.append("left in float, or in more bits, to keep the error down:")
            listed = stepped_back[:_LISTED_LAYERS]
            lines += [f"  {printable(each.name)} ({each.op}): {each.form}; {each.reason}" for each in listed]
            if more := len(stepped_back) - len(listed):
                lines.append(f"  and {more} more, which --json lists")
        for reason, count in counts.items():
            if not reason.startswith("as "):
                names = printable(", ".join(layer.name for layer in self.layers if layer.reason == reason), 200)
                lines.append(f"left in float, {reason} ({count}): {names}")
        return lines


def judged(report: Report, weights_only: bool) -> Report:
    """Mark a report whose model gains too little."""
    is_smaller = report.size_after < 0.8 * report.size_before
    time = report.estimated_time if report.target else None
    if time is None and report.seconds_before and report.seconds_after:
        time = report.seconds_after / report.seconds_before
    if all(layer.form == "float" for layer in report.layers):
        flaw = "no layer can be quantized within the error, so the file is the float model"
    elif time is not None and not weights_only:
        if time < 0.95:
            return report
        gain = "only smaller" if is_smaller else "and hardly smaller"
        flaw = f"the model is no faster on {report.target or 'this CPU'}, {gain}"
    elif is_smaller:
        return report
    else:
        flaw = "the file is hardly smaller"
    return report._replace(worthwhile=False, notes=(*report.notes, f"Quantizing is not worth it here: {flaw}."))


def _row(label: str, before: str, after: str, remark: str) -> str:
    return f"{label:5} {before:>10} {after:>10}  {remark}".rstrip()


def _bytes(count: int) -> str:
    return f"{count / 1e6:.2f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
