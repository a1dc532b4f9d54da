"""The pytest plugin that gathers the small models and feeds that tests run, for the fuzzer to start from."""

import pickle
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import weebill
from weebill.onnx import reader

LARGEST = 100_000
"""Bytes of a model and its feed."""
GROUP = 40

_groups: dict[Any, dict[Any, tuple[bytes, dict[str, Any]]]] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--corpus", type=Path, required=True, help="the file to write")


def pytest_configure() -> None:
    read, run, latest = reader.read_model, weebill.Model.run, []

    def reading(source: Any, *arguments: Any, **options: Any) -> Any:
        file = read(source, *arguments, **options)
        nodes = [node for graph in file.graph.walk() for node in graph.nodes]
        latest[:] = [(source, frozenset(n.op for n in nodes), frozenset(name for n in nodes for name in n.attrs))]
        return file

    def running(model: weebill.Model, feed: Any, **options: Any) -> Any:
        results = run(model, feed, **options)
        if latest:
            source, operators, attributes = latest.pop()
            arrays = {n: deepcopy(x) if isinstance(x, list | dict | None) else np.array(x) for n, x in feed.items()}
            if type(source) is bytes and len(source) + len(pickle.dumps(arrays)) < LARGEST:
                group = _groups.setdefault(operators, {})
                if len(group) < GROUP:
                    group[attributes, *[(getattr(x, "dtype", 0), getattr(x, "ndim", 0)) for x in arrays.values()]] = (
                        source,
                        arrays,
                    )
        return results

    reader.read_model, weebill.Model.run = reading, running


def pytest_sessionfinish(session: pytest.Session) -> None:
    session.config.option.corpus.write_bytes(pickle.dumps([list(group.values()) for group in _groups.values()]))
