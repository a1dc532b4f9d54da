"""What `quantize_model` returns."""

from collections import Counter
from typing import NamedTuple

from ..errors import printable


class LayerReport(NamedTuple):
    """`form` is "int8", "dynamic int8", "int8 weights", "int4 weights" or "float".

    `reason` says why the layer is less quantized than was asked for, and is empty if it is not.
    """

    name: str
    op: str
    form: str
    reason: str


class Report(NamedTuple):
    """Sizes are in bytes. Without samples, times and errors are None. `str` gives the text that the command prints."""

    size_before: int
    size_after: int
    seconds_before: float | None
    seconds_after: float | None
    error: float | None
    max_error: float | None
    layers: tuple[LayerReport, ...]
    notes: tuple[str, ...] = ()
    worthwhile: bool = True
    worst: str = ""
    """Where `error` is: an output, and its channel or row."""

    @property
    def float_layers(self) -> tuple[str, ...]:
        """The names of the layers that compute in float, whatever their weights are stored as."""
        return tuple(layer.name for layer in self.layers if not layer.form.endswith("int8"))

    def __str__(self) -> str:
        lines = [_row("", "float", "quantized", "")]
        ratio = f"{self.size_after / self.size_before:.2f} of the size"
        lines.append(_row("size", _bytes(self.size_before), _bytes(self.size_after), ratio))
        if self.seconds_before and self.seconds_after:
            before, after = (f"{seconds * 1e3:.4g} ms" for seconds in (self.seconds_before, self.seconds_after))
            lines.append(_row("time", before, after, f"{self.seconds_after / self.seconds_before:.2f} of the time"))
        if self.error is not None:
            remark = f"at most {self.max_error:g}" + (f"; the worst is {self.worst}" if self.worst else "")
            lines.append(_row("error", "0", f"{self.error:.3g}", remark))
        counts = Counter(layer.form for layer in self.layers)
        lines.append("layers: " + ", ".join(f"{count} {form}" for form, count in counts.most_common()))
        for reason in ("it alone", "no sample", "little"):
            held = [layer for layer in self.layers if reason in layer.reason]
            if held and reason == "it alone":
                lines.append("left in float, or in more bits, to keep the error down:")
                lines += [f"  {printable(each.name)} ({each.op}): {each.form}; {each.reason}" for each in held]
            elif held:
                names = printable(", ".join(layer.name for layer in held), 300)
                lines.append(f"left in float, {held[0].reason} ({len(held)}): {names}")
        return "\n".join([*lines, *self.notes])


def judged(report: Report, weights_only: bool) -> Report:
    """Mark a report whose model gains too little."""
    smaller = report.size_after < 0.8 * report.size_before
    if all(layer.form == "float" for layer in report.layers):
        flaw = "no layer can be quantized within the error, so the file is the float model"
    elif report.seconds_before and report.seconds_after and not weights_only:
        if report.seconds_after < 0.95 * report.seconds_before:
            return report
        flaw = "the model is no faster on this CPU, " + ("only smaller" if smaller else "and hardly smaller")
    elif smaller:
        return report
    else:
        flaw = "the file is hardly smaller"
    return report._replace(worthwhile=False, notes=(*report.notes, f"Quantizing is not worth it here: {flaw}."))


def _row(label: str, before: str, after: str, remark: str) -> str:
    return f"{label:5} {before:>10} {after:>10}  {remark}".rstrip()


def _bytes(count: int) -> str:
    return f"{count / 1e6:.2f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
