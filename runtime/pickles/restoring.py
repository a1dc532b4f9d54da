"""From what a pickle of any format holds, through format 3, to an optimised graph."""

from typing import Any

import numpy as np

from ..graph import Graph
from ..passes import optimize
from ..passes.canonical import normalize
from ..passes.overrides import optimize_with_defaults
from . import Stamp, version1, version2, version3


def restore(version: int | Stamp, stored: Any, settings: Any) -> tuple[Graph, dict[str, Any]]:
    """Return the graph and the model's settings. `copy.copy` hands over the stamp itself."""
    if version == 1:
        stored = version1.migrate(stored)
    if version in (1, 2):
        stored.constants = {name: np.require(x, requirements=["C", "A"]) for name, x in stored.constants.items()}
        stored, settings = version3.store(version2.migrate(stored)), settings._asdict()
    graph = normalize(version3.read(stored))
    graph.precision = settings["precision"]
    graph.dropped += stored["dropped"]
    return optimize_with_defaults(graph) if graph.overridable else optimize(graph), settings
