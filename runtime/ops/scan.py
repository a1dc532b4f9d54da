"""Scan: a loop over the slices of tensors."""

from typing import Any

import numpy as np

from .. import limits
from ..errors import InputError, ModelError
from ..graph import Array, Node
from .base import REQUIRED, axis_index
from .control import Body, Repeating, subgraph


class Scan(Repeating):
    names = ("Scan",)
    since = 9
    attributes = {
        **{"body": REQUIRED, "num_scan_inputs": REQUIRED},
        **dict.fromkeys(
            ["scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"], (0,)
        ),
    }
    arity = (1, None)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        scanned = self.attrs["num_scan_inputs"]
        if type(scanned) is not int or not 1 <= scanned <= len(node.inputs):
            raise ModelError(f"num_scan_inputs must be from 1 to {len(node.inputs)}")
        self.carried = len(node.inputs) - scanned
        self.body = subgraph(self, "body", len(node.inputs), max(self.carried, len(node.outputs)))
        self.read, self.written = (
            self._ways("input", scanned),
            self._ways("output", len(self.body.outputs) - self.carried),
        )

    def _ways(self, side: str, count: int) -> list[tuple[int, int]]:
        """Return the axis of each scanned tensor, and the step along it."""
        axes, backwards = (self.node.attrs.get(f"scan_{side}_{name}", (0,) * count) for name in ("axes", "directions"))
        if len(axes) != count or len(backwards) != count:
            raise ModelError(f"it has {count} scan {side}s, but {len(axes)} axes and {len(backwards)} directions")
        return [(axis, -1 if backward else 1) for axis, backward in zip(axes, backwards, strict=True)]

    def iterate(self, body: Body, *arguments: Any) -> list[Array]:
        carried, captured = [*arguments[: self.carried]], arguments[len(self.node.inputs) :]
        pairs = zip(arguments[self.carried :], self.read, strict=False)
        inputs = [np.moveaxis(x, axis_index(axis, x.ndim), 0)[::step] for x, (axis, step) in pairs]
        trips = len(inputs[0])
        if any(len(x) != trips for x in inputs):
            raise InputError(f"the scanned inputs differ in length: {', '.join(str(len(x)) for x in inputs[:20])}")
        if trips > limits.LOOP_TRIPS:
            raise InputError(f"it would make {trips:,} trips, and the limit is {limits.LOOP_TRIPS:,} trips")
        scans: list[list[Array]] = [[] for _ in self.written]
        for trip in range(trips):
            results = body(
                [*carried, *[np.asarray(x[trip, ...], order="C") for x in inputs], *captured], trips - trip - 1
            )
            carried = results[: self.carried]
            for scan, result in zip(scans, results[self.carried :], strict=True):
                scan.append(result)
        if not trips:
            # A trip on zeros tells the shapes of the empty results.
            results = body([*carried, *[np.zeros(x.shape[1:], x.dtype) for x in inputs], *captured], 0)
            scans = [[result] for result in results[self.carried :]]
        for scan, (axis, step) in zip(scans, self.written, strict=True):
            stacked = np.stack(scan[::step])[:trips]
            carried.append(np.moveaxis(stacked, 0, axis_index(axis, stacked.ndim)))
        return carried
