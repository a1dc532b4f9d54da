"""Shortens what PyTorch exports for an assignment into a tensor, which ends in a ScatterND.

For `x[:, a:b] = v` it builds a grid of indices out of a dozen nodes, which would be evaluated for each new shape. For
`x[mask] = v` it lists the selected elements with NonZero, whose shape depends on data and so would end a segment.
"""

from ..graph import Node
from .rewrite import Rewriter


def fuse_index_grids(graph: Rewriter) -> None:
    """Replace Concat(Unsqueeze(Expand(part, shape)), ...), where `shape` is that of the sum of all the parts."""
    for scatter in graph.nodes("ScatterND"):
        concat = graph.producer(scatter.inputs[1], "Concat")
        if concat is None or concat.attrs["axis"] != -1:
            continue
        expands = [_expansion(graph, name) for name in concat.inputs]
        parts = [expand.inputs[0] for expand in expands if expand]
        shapes = {expand and _shape_node(graph, expand.inputs[1]) for expand in expands}
        shape = shapes.pop()
        if shape is None or shapes or _terms(graph, shape.inputs[0], parts) != set(parts):
            continue
        grid = graph.name(concat.outputs[0])
        graph.replace(
            shape,
            Node("weebill.IndexGrid", parts, [grid], name=concat.name),
            Node("Shape", [grid], shape.outputs, {"end": -1}, shape.name),
        )
        graph.bypass(concat, grid)
        _assign_along_axis(graph, scatter, parts)


def _assign_along_axis(graph: Rewriter, scatter: Node, parts: list[str]) -> None:
    """Drop the grid of `x[:, ..., :, indices] = updates`, and the Reshape that fits the updates to it."""
    (x, _, updates), axis = scatter.inputs, len(parts) - 1
    reshape = graph.producer(updates, "Reshape")
    is_whole = all(_is_whole_axis(graph, parts[each], x, each, axis - each) for each in range(axis))
    if reshape is not None and is_whole and scatter.attrs.get("reduction", "none") == "none":
        inputs = [x, parts[-1], reshape.inputs[0]]
        graph.replace(scatter, Node("weebill.Assign", inputs, scatter.outputs, {"axis": axis}, scatter.name))


def _is_whole_axis(graph: Rewriter, name: str, x: str, axis: int, later_axes: int) -> bool:
    """Return whether `name` counts through an axis of `x`, and has so many axes of size 1 after its own."""
    reshape = graph.producer(name, "Reshape")
    count = reshape and graph.producer(reshape.inputs[0], "Range")
    size = count and graph.producer(count.inputs[1], "Gather")
    shape = size and _shape_node(graph, size.inputs[0])
    if not (reshape and count and size and shape) or shape.inputs != [x] or reshape.inputs[1] not in graph.constants:
        return False
    numbers = [graph.scalar(each) for each in (count.inputs[0], count.inputs[2], size.inputs[1])]
    return numbers == [0, 1, axis] and graph.constants[reshape.inputs[1]].tolist() == [-1] + [1] * later_axes


def _expansion(graph: Rewriter, name: str) -> Node | None:
    """Return the Expand to whose result `name` adds a last axis."""
    unsqueeze = graph.producer(name, "Unsqueeze")
    if unsqueeze is None or graph.scalar(unsqueeze.inputs[1]) != -1:
        return None
    return graph.producer(unsqueeze.inputs[0], "Expand")


def _shape_node(graph: Rewriter, name: str) -> Node | None:
    """Return the Shape node that gives `name`, through the Where that turns any size of -1 into 1."""
    if where := graph.producer(name, "Where"):
        condition, _, name = where.inputs
        equal = graph.producer(condition, "Equal")
        if equal is None or equal.inputs[0] != name or not _is_negative(graph, equal.inputs[1], name):
            return None
    shape = graph.producer(name, "Shape")
    return None if shape is None or shape.attrs else shape


def _is_negative(graph: Rewriter, name: str, shape: str) -> bool:
    """Return whether `name` holds -1 for each size of `shape`."""
    product = graph.producer(name, "Mul")
    ones = product and graph.producer(product.inputs[0], "ConstantOfShape")
    rank = ones and graph.producer(ones.inputs[0], "Shape")
    if not (product and ones and rank) or rank.inputs != [shape] or rank.attrs or "value" not in ones.attrs:
        return False
    return graph.scalar(product.inputs[1]) == -1 and ones.attrs["value"].item() == 1


def _terms(graph: Rewriter, name: str, parts: list[str]) -> set[str]:
    """Return the terms of a sum that is nested to the left, and that stops at any of `parts`."""
    terms = set()
    while name not in parts and (add := graph.producer(name, "Add")):
        name, term = add.inputs
        terms.add(term)
    return {name, *terms}


def fuse_masked_scatters(graph: Rewriter) -> None:
    """Replace ScatterND(x, nonzero(mask), flatten(values)[:count]), where the values may be selected by a mask too."""
    for scatter in graph.nodes("ScatterND"):
        x, indices, updates = scatter.inputs
        mask, cut = mask_of(graph, indices), graph.producer(updates, "Slice")
        flatten = cut and graph.producer(cut.inputs[0], "Reshape")
        if not (mask and cut and flatten) or scatter.attrs.get("reduction", "none") != "none":
            continue
        if graph.scalar(flatten.inputs[1]) != -1 or not _takes_one_for_each(graph, cut, indices):
            continue
        source = flatten.inputs[:1]
        gather = graph.producer(source[0], "GatherND")
        if gather and not gather.attrs.get("batch_dims") and (source_mask := mask_of(graph, gather.inputs[1])):
            source = [gather.inputs[0], source_mask]
        graph.replace(scatter, Node("weebill.MaskedScatter", [x, mask, *source], scatter.outputs, name=scatter.name))


def mask_of(graph: Rewriter, indices: str) -> str | None:
    """Return the mask, if `indices` is Transpose(NonZero(mask))."""
    transpose = graph.producer(indices, "Transpose")
    if transpose is None or transpose.attrs.get("perm", (1, 0)) != (1, 0):
        return None
    nonzero = graph.producer(transpose.inputs[0], "NonZero")
    return None if nonzero is None else nonzero.inputs[0]


def _takes_one_for_each(graph: Rewriter, cut: Node, indices: str) -> bool:
    """Return whether a Slice of a vector keeps its first elements, as many as there are `indices`."""
    _, start, end, _, step = [*cut.inputs, "", ""][:5]
    if graph.scalar(start) != 0 or (step and graph.scalar(step) != 1):
        return False
    unsqueeze = graph.producer(end, "Unsqueeze")
    size = unsqueeze and graph.producer(unsqueeze.inputs[0], "Gather")
    shape = size and _shape_node(graph, size.inputs[0])
    return size is not None and shape is not None and shape.inputs == [indices] and graph.scalar(size.inputs[1]) == 0
