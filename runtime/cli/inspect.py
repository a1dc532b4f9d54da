"""`weebill inspect` describes a model, and estimates its memory."""

import argparse
import json
import re
import sys
from collections import Counter
from typing import Any

from ..dtypes import type_name
from ..errors import printable, show_shape
from ..graph import ValueInfo
from ..model import Model
from ..onnx.reader import read_model
from ..passes.canonical import refusal, unsupported
from . import common, inputs, random_inputs
from .memory_estimate import Estimate, estimate, estimate_without_sizes

_LEAST_FOLDED = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser, shapes=True)
    parser.add_argument("--json", action="store_true", help="print it as JSON")


def _value(info: ValueInfo) -> dict[str, Any]:
    return {"name": info.name, "dtype": None if info.dtype is None else type_name(info.dtype), "shape": info.shape}


def _describe(path: str) -> tuple[dict[str, Any], dict[str, str]]:
    """Return what the file says, even of an unsupported model, and the operator of each node by its name."""
    file = read_model(path)
    bodies = [file.graph, *(function.body for function in file.functions.values())]
    nodes = [node for body in bodies for graph in body.walk() for node in graph.nodes]
    facts = {
        "opsets": {domain or "ai.onnx": version for domain, version in file.opsets.items()},
        "producer": f"{file.producer} {file.producer_version}".strip(),
        "inputs": [_value(info) for info in file.graph.inputs if info.name not in file.graph.constants],
        "outputs": [_value(info) for info in file.graph.outputs],
        "metadata": file.graph.metadata,
        "operators": dict(Counter(node.op for node in nodes).most_common()),
        "unsupported": unsupported(file),
    }
    return facts, {node.name: node.op for node in nodes}


def _print(facts: dict[str, Any]) -> None:
    opsets = ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())
    common.print_table([("opsets", opsets), ("producer", facts["producer"] or "not given")], "<<")
    sections: dict[str, tuple[list[Any], str]] = {}
    for side in ("inputs", "outputs"):
        rows = [(value["name"], value["dtype"] or "?", _shape(value["shape"])) for value in facts[side]]
        sections[side] = _folded(rows), "<<<"
    sections["metadata"] = [(key, printable(text, 60)) for key, text in facts["metadata"].items()], "<<"
    counts, slow = facts["operators"], facts.get("numpy_operators", {})
    marks = {op: "in NumPy" if n >= counts.get(op, 0) else f"{n} in NumPy" for op, n in slow.items()}
    sections["operators"] = [(op, counts.get(op, ""), marks.get(op, "")) for op in counts | slow], "<><"
    sections["unsupported"] = [(problem,) for problem in facts["unsupported"]], "<"
    sections["memory"] = [(part, f"{size / 1e6:.1f} MB") for part, size in facts.get("memory_bytes", {}).items()], "<>"
    for title, (rows, align) in sections.items():
        if rows:
            print(title)
            common.print_table(rows, align, "  ")
    if cause := facts.get("memory_depends_on"):
        print(f"  A run takes more, which depends on {cause}.")


def _folded(rows: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """Fold rows whose names only count up, such as a decoder's cache, into one: past_key_values.{0..29}.key."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for name, dtype, shape in rows:
        before, number, after = (*re.split(r"([0-9]{1,9})", name, maxsplit=1), "", "")[:3]
        groups.setdefault((before, after, dtype, shape, "" if number else name), []).append(number)
    folded = []
    for (before, after, dtype, shape, _), numbers in groups.items():
        if len(numbers) >= _LEAST_FOLDED:
            counts_up = numbers[0] and numbers == [str(int(numbers[0]) + index) for index in range(len(numbers))]
            numbers = [f"{{{numbers[0]}..{numbers[-1]}}}" if counts_up else f"{{{','.join(numbers)}}}"]
        folded += [(before + number + after, dtype, shape) for number in numbers]
    return folded if len(folded) < len(rows) else rows


def _shape(shape: tuple[int | str | None, ...] | None) -> str:
    return "any shape" if shape is None else show_shape(shape)


def _estimate(model: Model, options: argparse.Namespace) -> Estimate:
    given = inputs.read_feed(model.inputs, options)
    free = [info for info in model.inputs if info.name not in given and not random_inputs.is_fixed(info)]
    if free and not options.shape:
        return estimate_without_sizes(model, given)
    return estimate(model, random_inputs.input_shapes(model.inputs, options.shape, given), given)


def main(options: argparse.Namespace) -> None:
    facts, operators = _describe(options.model)
    try:
        if problems := facts["unsupported"]:
            raise refusal(problems)
        # Only under a limit does every array of the load get counted.
        options.memory_limit = sys.maxsize if options.memory_limit is None else options.memory_limit
        memory, nodes, cause = _estimate(common.load_model(options), options)
        slow = {node.name: operators.get(node.name, node.op.removeprefix("weebill.")) for node in nodes}
        facts["numpy_operators"] = dict(Counter(slow.values()))
        facts["memory_bytes"] = memory | {"at least" if cause else "total": sum(memory.values())}
        facts["memory_depends_on"] = cause or None
    finally:
        if options.json:
            print(json.dumps(facts, indent=1))
        else:
            _print(facts)
