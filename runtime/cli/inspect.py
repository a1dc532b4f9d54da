"""`weebill inspect`."""

import argparse
import json
import sys
from collections import Counter
from typing import Any

from ..dtypes import type_name
from ..errors import UnsupportedError, show_shape
from ..graph import ValueInfo
from ..onnx.reader import read_model
from ..passes.canonical import unsupported
from . import common, inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_shape_argument(parser)
    parser.add_argument("--json", action="store_true", help="print it as JSON")


def _value(info: ValueInfo) -> dict[str, Any]:
    return {"name": info.name, "dtype": None if info.dtype is None else type_name(info.dtype), "shape": info.shape}


def _describe(path: str) -> dict[str, Any]:
    """What the file says, which an unsupported model can tell as well."""
    file = read_model(path)
    bodies = [file.graph, *(function.body for function in file.functions.values())]
    return {
        "opsets": {domain or "ai.onnx": version for domain, version in file.opsets.items()},
        "producer": f"{file.producer} {file.producer_version}".strip(),
        "inputs": [_value(info) for info in file.graph.inputs if info.name not in file.graph.constants],
        "outputs": [_value(info) for info in file.graph.outputs],
        "metadata": file.graph.metadata,
        "operators": dict(Counter(n.op for body in bodies for graph in body.walk() for n in graph.nodes).most_common()),
        "unsupported": unsupported(file),
    }


def _print(facts: dict[str, Any]) -> None:
    opsets = ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())
    common.print_table([("opsets", opsets), ("producer", facts["producer"] or "not given")], "<<")
    sections: dict[str, tuple[list[Any], str]] = {}
    for side in ("inputs", "outputs"):
        rows = [(value["name"], value["dtype"] or "?", _shape(value["shape"])) for value in facts[side]]
        sections[side] = rows, "<<<"
    sections["metadata"] = (
        [(key, text[:60] + "..." * (len(text) > 60)) for key, text in facts["metadata"].items()],
        "<<",
    )
    sections["operators"] = list(facts["operators"].items()), "<>"
    sections["unsupported"] = [(problem,) for problem in facts["unsupported"]], "<"
    sections["memory"] = [(part, f"{size / 1e6:.1f} MB") for part, size in facts.get("memory_bytes", {}).items()], "<>"
    for title, (rows, align) in sections.items():
        if rows:
            print(title)
            common.print_table(rows, align, "  ")


def _shape(shape: tuple[int | str | None, ...] | None) -> str:
    return "any shape" if shape is None else show_shape(shape)


def main(options: argparse.Namespace) -> None:
    facts = _describe(options.model)
    try:
        if problems := facts["unsupported"]:
            raise UnsupportedError(f"the model uses what Weebill does not support: {'; '.join(problems)}")
        # Only under a limit does every array of the load get counted.
        options.memory_limit = sys.maxsize if options.memory_limit is None else options.memory_limit
        model = common.load_model(options)
        if options.shape:
            parts = model._memory_needed(inputs.input_shapes(model.inputs, options.shape, {}))
            facts["memory_bytes"] = parts | {"total": sum(parts.values())}
    finally:
        if options.json:
            print(json.dumps(facts, indent=1))
        else:
            _print(facts)
