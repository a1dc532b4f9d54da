"""Finds `y[mask] = f(x[mask], ...)`, where f treats each row by itself, and makes its selection one MaskedRows.

PyTorch exports `x[mask]` as GatherND(x, Transpose(NonZero(mask))), whose shape depends on data and so ends a segment.
But such an f may as well run on all the rows, if the scatter then skips those that the mask does not select.

Whether an axis is the first depends on ranks, which only planning knows. So the pass collects what must hold of them.
"""

from collections.abc import Iterable

from ..graph import Node
from ..records import NamedTuple
from .assignments import mask_of
from .rewrite import Rewriter

_MOST_NODES = 1000
_FLOAT_TYPES = (1, 10, 11)
"""ONNX's numbers for float32, float16 and float64."""
_COMPARISONS = frozenset(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"])
_ELEMENTWISE = _COMPARISONS | frozenset(
    """Abs Add And Cast Ceil Clip Cos Div Erf Exp Floor Log Max Min Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid
    Sign Sin Softplus Sqrt Sub Tanh Where Xor""".split()  # noqa: SIM905
)
_REDUCTIONS = frozenset(["ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"])


class _Rank(NamedTuple):
    """The rank of a tensor of rows: so many `more` than that of the rows of one selected tensor."""

    selected: int
    more: int = 0

    def plus(self, count: int) -> "_Rank":
        return _Rank(self.selected, self.more + count)


class _MixesRows(Exception):
    """A node reads the rows in a way that is not known to keep them apart."""


def fuse_masked_rows(graph: Rewriter) -> None:
    for transpose in graph.nodes("Transpose"):
        (indices,), home = transpose.outputs, graph.home(transpose)
        mask, gathers = mask_of(graph, indices), graph.readers(indices)
        if mask is None or not gathers or graph.is_output(indices):
            continue
        if any(x.op != "GatherND" or x.attrs.get("batch_dims") or graph.home(x) is not home for x in gathers):
            continue
        first, tensors = graph.earliest(gathers), [gather.inputs[0] for gather in gathers]
        if any(x and graph.earliest([first, x]) is first for x in map(graph.producer, tensors)) or indices in tensors:
            continue
        try:
            region = _Region(graph, gathers)
        except _MixesRows:
            continue
        kept, rows = graph.name("kept"), [graph.name(gather.outputs[0]) for gather in gathers]
        gaps = tuple([number for triple in region.rank_gaps for number in triple])
        attrs = {"least_ranks": tuple(region.least_ranks), "rank_gaps": gaps, "readers": len(region.nodes)}
        graph.insert(first, Node("weebill.MaskedRows", [mask, *tensors], [kept, *rows], attrs, first.name))
        for gather, name in zip(gathers, rows, strict=True):
            graph.bypass(gather, name)
        _skip_other_rows(graph, region.nodes, kept)


def _skip_other_rows(graph: Rewriter, nodes: list[Node], kept: str) -> None:
    safe_indices: dict[str, str] = {}
    for node in nodes:
        if node.op == "weebill.MaskedScatter":
            graph.set_input(node, 3, kept)
        elif node.op == "GatherElements":
            if (indices := node.inputs[1]) not in safe_indices:
                safe_indices[indices] = name = graph.name(indices)
                graph.insert(node, Node("weebill.KeptIndices", [indices, kept], [name], name=node.name))
            graph.set_input(node, 1, safe_indices[indices])


class _Region:
    """Follows the selected rows through all their readers, to the scatters. It raises `_MixesRows` if it cannot."""

    def __init__(self, graph: Rewriter, gathers: list[Node]) -> None:
        self.nodes: list[Node] = []
        self.least_ranks = [1] * len(gathers)
        self.rank_gaps: dict[tuple[int, int, int], None] = {}
        self._graph = graph
        self._rows = {gather.outputs[0]: _Rank(index) for index, gather in enumerate(gathers)}
        """The tensors whose first axis runs over the rows."""
        self._shapes: dict[str, _Rank] = {}
        """The shapes of such tensors."""
        self._common: dict[str, int] = {}
        """The ranks of computed tensors that are the same for any number of rows."""
        self._floats = set(self._rows)
        """The tensors of rows that are sure to be floats, if the selected ones are."""
        home = graph.home(gathers[0])
        waiting = {reader: None for name in self._rows for reader in graph.readers(name)}
        for _ in range(_MOST_NODES):
            if not 0 < len(waiting) < _MOST_NODES:
                break
            del waiting[node := graph.earliest(waiting)]
            if not any(map(self._has_count, node.inputs)):
                self._follow_common(node)
            elif graph.home(node) is home:
                self.nodes.append(node)
                self._follow(node)
            else:
                raise _MixesRows
            if self._has_count(name := node.outputs[0]) or name in self._common:
                waiting.update(dict.fromkeys(graph.readers(name)))
        if waiting or any(map(graph.is_output, [*self._rows, *self._shapes])):
            raise _MixesRows

    def _has_count(self, name: str) -> bool:
        """Return whether a tensor depends on the number of rows."""
        return name in self._rows or name in self._shapes

    def _follow(self, node: Node) -> None:
        first, *others = node.inputs
        if node.op == "weebill.MaskedScatter":
            if [*map(self._has_count, node.inputs)] != [False, False, True]:
                raise _MixesRows
            self._rank(others[1])
        elif node.op == "Shape" and not node.attrs:
            self._shapes[node.outputs[0]] = self._rank(first)
        elif node.op in ("Gather", "Slice") and first in self._shapes:
            self._common[node.outputs[0]] = self._read_shape(node)
        else:
            self._rows[node.outputs[0]] = self._result_rank(node)
            if self._gives_floats(node):
                self._floats.add(node.outputs[0])
            elif node.op in ("Div", "Pow") and others[0] in self._rows:
                raise _MixesRows  # With integers, it might fail on a row that is not selected.

    def _gives_floats(self, node: Node) -> bool:
        if node.op == "Cast":
            return node.attrs["to"] in _FLOAT_TYPES
        alike = node.inputs if node.op in ("Add", "Div", "Mul", "Sub", "Where") else node.inputs[:1]
        return node.op not in _COMPARISONS and not self._floats.isdisjoint(alike)

    def _result_rank(self, node: Node) -> _Rank:
        op, attrs, (first, *others) = node.op, node.attrs, node.inputs
        if op in _ELEMENTWISE:
            return self._broadcast([self._rows[name] for name in node.inputs if name in self._rows], node.inputs)
        if op == "ConstantOfShape" and first in self._shapes:
            return self._shapes[first]
        if op == "Expand" and others[0] in self._shapes:
            return self._broadcast([self._shapes[others[0]], *filter(None, [self._rows.get(first)])], [first])
        rank = self._rank(first)
        if op in ("Softmax", "LogSoftmax"):
            self._keep_off_rows(rank, [attrs.get("axis", -1)])
        elif op == "CumSum":
            self._keep_off_rows(rank, self._numbers(node, 1))
        elif op in ("Concat", "GatherElements"):
            self._keep_off_rows(rank, [attrs.get("axis", 0)])
            self._broadcast([*map(self._rank, node.inputs)], [])
        elif op == "Slice":
            self._keep_off_rows(rank, self._numbers(node, 3))
            self._require_common(others)
        elif op == "Pad" and not any(others[2:]):
            pads = self._numbers(node, 1)
            self._require_common(others)
            if pads[0] or pads[len(pads) // 2]:
                raise _MixesRows
        elif op == "weebill.Assign" and self._common_rank(others[0]) <= 1:
            self._keep_off_rows(rank, [attrs["axis"]])
            self._rank(others[1])
        elif op == "Gather":
            self._keep_off_rows(rank, [attrs.get("axis", 0)])
            return rank.plus(self._common_rank(others[0]) - 1)
        elif op == "Unsqueeze":
            axes = self._numbers(node, 1)
            rank = rank.plus(len(axes))
            self._keep_off_rows(rank, axes)
        elif op == "Squeeze" or op in _REDUCTIONS:
            axes = self._numbers(node, 1)
            self._keep_off_rows(rank, axes)
            return rank if op != "Squeeze" and attrs.get("keepdims", 1) else rank.plus(-len(axes))
        else:
            raise _MixesRows
        return rank

    def _read_shape(self, node: Node) -> int:
        """Return the rank of a Gather's or a Slice's result, which must leave out the number of rows."""
        self._require_common(node.inputs[1:])
        self._keep_off_rows(self._shapes[node.inputs[0]], self._numbers(node, 1))
        if node.op == "Gather":
            return self._common_rank(node.inputs[1])
        if any(node.inputs[4:]) and min(self._numbers(node, 4)) < 0:
            raise _MixesRows
        return 1

    def _follow_common(self, node: Node) -> None:
        """Note the rank of what is worked out from the other sizes of the rows."""
        constants = self._graph.constants
        if not all(name in self._common or name in constants for name in node.inputs):
            return
        if node.op in _ELEMENTWISE:
            self._common[node.outputs[0]] = max(map(self._common_rank, node.inputs))
        elif node.op in ("Squeeze", "Unsqueeze"):
            count = len(self._numbers(node, 1))
            change = count if node.op == "Unsqueeze" else -count
            self._common[node.outputs[0]] = self._common_rank(node.inputs[0]) + change

    def _broadcast(self, ranks: list[_Rank], inputs: list[str]) -> _Rank:
        """Return the one rank of all these tensors of rows. The other `inputs` must not reach their first axis."""
        if not ranks:
            raise _MixesRows
        rank = ranks[0]
        for other in ranks[1:]:
            if other != rank:
                self.rank_gaps[rank.selected, other.selected, other.more - rank.more] = None
        for name in inputs:
            if name and name not in self._rows:
                constant = self._graph.constants.get(name)
                has_one_row = constant is not None and constant.shape[:1] == (1,)
                self._require_rank(rank, self._common_rank(name) + (0 if has_one_row else 1))
        return rank

    def _keep_off_rows(self, rank: _Rank, axes: list[int]) -> None:
        """Require that none of these axes is the first."""
        if 0 in axes:
            raise _MixesRows
        self._require_rank(rank, 1 + max(map(abs, axes)))

    def _require_rank(self, rank: _Rank, least: int) -> None:
        self.least_ranks[rank.selected] = max(self.least_ranks[rank.selected], least - rank.more)

    def _require_common(self, names: Iterable[str]) -> None:
        if any(map(self._has_count, names)):
            raise _MixesRows

    def _rank(self, name: str) -> _Rank:
        if name not in self._rows:
            raise _MixesRows
        return self._rows[name]

    def _common_rank(self, name: str) -> int:
        if name in self._graph.constants:
            return self._graph.constants[name].ndim
        if name not in self._common:
            raise _MixesRows
        return self._common[name]

    def _numbers(self, node: Node, position: int) -> list[int]:
        """Return the integers of an input, which must be constant and not empty."""
        value = self._graph.constants.get(node.inputs[position]) if position < len(node.inputs) else None
        if value is None or value.dtype.kind != "i" or not value.size:
            raise _MixesRows
        numbers: list[int] = value.ravel().tolist()
        return numbers
