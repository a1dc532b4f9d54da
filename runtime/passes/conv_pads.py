"""Zeros that a Pad adds around a convolution's input become the convolution's own pads, which spares a copy."""

from ..graph import Node
from .rewrite import Rewriter

_LARGEST = 1 << 16


def fold_conv_pads(graph: Rewriter) -> None:
    for conv in graph.nodes("Conv"):
        pad = graph.producer(conv.inputs[0], "Pad")
        added = None if pad is None else _zeros_added(graph, pad)
        if pad is None or added is None or conv.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
            continue
        own = conv.attrs.get("pads") if conv.attrs.get("auto_pad") != "VALID" else None
        own = own or (0,) * len(added)
        if len(own) == len(added) and max(own) <= _LARGEST:
            attrs = {name: value for name, value in conv.attrs.items() if name != "auto_pad"}
            attrs["pads"] = tuple([a + b for a, b in zip(own, added, strict=True)])
            graph.replace(conv, Node("Conv", [pad.inputs[0], *conv.inputs[1:]], conv.outputs, attrs, conv.name))


def _zeros_added(graph: Rewriter, pad: Node) -> list[int] | None:
    """Return the zeros that a Pad adds before and after each spatial axis, if it does nothing else."""
    _, name, value, axes, *_ = *pad.inputs, "", "", ""
    pads = graph.constants.get(name)
    if pads is None or axes or pad.attrs.get("mode", "constant") != "constant" or (value and graph.scalar(value) != 0):
        return None
    if pads.ndim != 1 or pads.dtype.kind != "i" or len(pads) < 6 or len(pads) % 2:
        return None
    sides = pads.reshape(2, -1)
    if sides[:, :2].any() or pads.min() < 0 or pads.max() > _LARGEST:
        return None
    added: list[int] = sides[:, 2:].ravel().tolist()
    return added
