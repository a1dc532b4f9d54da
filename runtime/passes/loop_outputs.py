"""Turn a list that a Loop appends to, and that is then concatenated, into a scan output.

PyTorch exports `torch.cat` and `torch.stack` of such a list as a sequence, which would keep the loop in Python.
"""

from ..dtypes import is_boxed, unboxed
from ..graph import Graph, Node, ValueInfo
from .rewrite import Rewriter


def join_appended_sequences(graph: Rewriter) -> None:
    for concat in graph.nodes("ConcatFromSequence"):
        loop = graph.sole_producer(concat.inputs[0], "Loop", "weebill.Loop")
        if loop is not None and set(concat.attrs) <= {"axis", "new_axis"} and "axis" in concat.attrs:
            _join(graph, loop, concat)


def _is_empty_sequence(graph: Rewriter, name: str) -> bool:
    value = graph.constants.get(name)
    if value is not None:
        return is_boxed(value) and type(unboxed(value)) is list and not unboxed(value)
    return graph.producer(name, "SequenceEmpty") is not None


def _join(graph: Rewriter, loop: Node, concat: Node) -> None:
    index, body, carried = loop.outputs.index(concat.inputs[0]), loop.attrs.get("body"), len(loop.inputs) - 2
    if type(body) is not Graph or index >= carried or len(body.inputs) != 2 + carried or len(body.outputs) <= carried:
        return
    insert = graph.sole_reader(body.inputs[2 + index].name, "SequenceInsert")
    if insert is None or len(insert.inputs) != 2 or not _is_empty_sequence(graph, loop.inputs[2 + index]):
        return
    appended, members = body.outputs[1 + index].name, graph.members(body)
    chain = [insert]
    if (copy := graph.sole_reader(insert.outputs[0], "Identity")) is not None:
        chain.append(copy)
    is_returned_once = [info.name for info in body.outputs].count(appended) == 1
    if chain[-1].outputs != [appended] or graph.readers(appended) or not is_returned_once or {*chain} - {*members}:
        return
    scans = len(body.outputs) - 1 - carried
    inputs = [info for position, info in enumerate(body.inputs) if position != 2 + index]
    results = [info for info in body.outputs if info.name != appended] + [ValueInfo(insert.inputs[1], None, None)]
    outputs = loop.outputs + [""] * (carried + scans - len(loop.outputs))
    outputs = [*outputs[:index], *outputs[index + 1 :], concat.outputs[0]]
    join = concat.attrs["axis"], int(bool(concat.attrs.get("new_axis", 0)))
    attrs = loop.attrs | {
        "body": Graph([node for node in members if node not in chain], inputs, results),
        "joins": (*loop.attrs.get("joins", ()), *join),
    }
    given = loop.inputs[: 2 + index] + loop.inputs[3 + index :]
    graph.replace(loop, Node("weebill.Loop", given, outputs, attrs, loop.name))
    graph.replace(concat)
