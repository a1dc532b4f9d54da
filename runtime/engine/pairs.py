"""Finds which of a model's outputs are fed back to which inputs, and what those inputs hold at the start."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ..errors import InputError, printable, show_shape
from ..graph import Shape, ValueInfo
from .feed import quoted

_RENAMINGS = (
    ("present", "past_key_values"),
    ("present", "past"),
    ("^(next|new|out|output)_", ""),
    ("^(next|new)_", "prev_"),
    ("^out(put)?_", r"in\1_"),
    ("_(next|new|out|output)$", ""),
    ("_out(put)?(?=$|[_.0-9])", r"_in\1"),
    ("[Nn]$", ""),  # Silero VAD has stateN, and before version 5 it had hn and cn.
)
"""The usual ways from the name of an output to that of its input."""

_LENGTH = re.compile("seq|len|past|time|total|frame|token", re.IGNORECASE)


def find_pairs(inputs: Sequence[ValueInfo], outputs: Sequence[ValueInfo]) -> dict[str, str]:
    """Return the input of each output that the usual names pair with one."""
    free, pairs = {info.name: info for info in inputs}, {}
    for output in outputs:
        for name in _renamed(output.name):
            if name in free and _can_feed(output, free[name]):
                pairs[output.name] = free.pop(name).name
                break
    if not free and len(pairs) > 1:  # The stream itself may be named like a state, as in audio_in and audio_out.
        pairs = {output: name for output, name in pairs.items() if name != inputs[0].name}
    if not pairs:
        candidates = [
            f"{quoted([output.name])} to {quoted(names)}"
            for output in outputs
            if (names := [info.name for info in inputs if _can_feed(output, info)])
        ]
        found = f"By type and shape, these could be fed back: {printable('; '.join(candidates), 2000)}"
        raise InputError(
            "the model's names do not tell its state, so give pairs={output name: input name}. "
            + (found if candidates else "No output has the type and the shape of an input")
        )
    return pairs


def checked_pairs(pairs: object, inputs: Sequence[ValueInfo], outputs: Sequence[ValueInfo]) -> dict[str, str]:
    """Check the pairs that a caller has given."""
    if not isinstance(pairs, Mapping) or not all(isinstance(name, str) for name in pairs.values()):
        raise InputError(f"pairs must map output names to input names, but is {printable(repr(pairs), 80)}")
    input_infos, output_infos = ({info.name: info for info in infos} for infos in (inputs, outputs))
    for output, name in pairs.items():
        for kind, wanted, infos in ("output", output, output_infos), ("input", name, input_infos):
            if wanted not in infos:
                remark = ". An input that has an initializer cannot be paired" if kind == "input" else ""
                found = f"its {kind}s are {quoted([*infos])}{remark}"
                raise InputError(f"the model has no {kind} {quoted([wanted])}; {found}")
        if not _can_feed(output_infos[output], input_infos[name]):
            source, target = _described(output_infos[output]), _described(input_infos[name])
            raise InputError(f"output {source} cannot be fed back to input {target}")
    if len(set(pairs.values())) < len(pairs):
        raise InputError("pairs names an input twice")
    return dict(pairs)


def _renamed(name: str) -> Iterator[str]:
    for pattern, replacement in _RENAMINGS:
        if (other := re.sub(pattern, replacement, name, count=1)) != name:
            yield other


def _can_feed(output: ValueInfo, info: ValueInfo) -> bool:
    if info.dtype is None or info.dtype.hasobject or (output.dtype is not None and output.dtype != info.dtype):
        return False
    if output.shape is None or info.shape is None:
        return True
    sizes = zip(output.shape, info.shape, strict=False)
    return len(output.shape) == len(info.shape) and all(a == b or is_free(a) or is_free(b) for a, b in sizes)


def _described(info: ValueInfo) -> str:
    return f"{quoted([info.name])} ({info.dtype}, {'any shape' if info.shape is None else show_shape(info.shape)})"


def is_free(size: int | str | None) -> bool:
    return not isinstance(size, int) or size < 0


def first_shape(info: ValueInfo, appended_axis: int | None, fed: Sequence[tuple[ValueInfo, Shape | None]]) -> Shape:
    """Return the shape at which an input of a state starts, given the other inputs and any shapes that they are fed.

    Free sizes are 0, but for the batch. That is the first free axis, unless the model appends along it, or names it as
    a length, or takes no batches.
    """
    if info.shape is None:
        raise InputError(f"the model declares no shape for {quoted([info.name])}, so give the state its first value")
    shape = [size if isinstance(size, int) and size >= 0 else 0 for size in info.shape]
    axis = next((axis for axis, size in enumerate(info.shape) if is_free(size)), None)
    if axis is None or (appended_axis is not None and axis == appended_axis % len(shape)):
        return tuple(shape)
    name = str(info.shape[axis]) if isinstance(info.shape[axis], str) else ""
    declared = [(own.shape, given or (1,) * len(own.shape)) for own, given in fed if own.shape]
    sizes = [given[own.index(name)] for own, given in declared if name in own]
    sizes += [given[0] for own, given in declared if is_free(own[0])]
    if "batch" in name.lower() or (sizes and not _LENGTH.search(name.replace(info.name, ""))):
        shape[axis] = sizes[0] if sizes else 1
    return tuple(shape)
