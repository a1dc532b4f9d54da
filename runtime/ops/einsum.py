"""Einsum. The equation is resolved to one number for each axis, so that NumPy and the planner read it alike."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import prod
from string import ascii_letters
from typing import Any

import numpy as np

from .. import costs, limits
from ..errors import InputError, ModelError, UnsupportedError, printable, show_shape
from ..graph import Array, Node, Shape
from ..lowering.elementwise import combine
from ..lowering.functions import MUL
from ..lowering.matmul import multiply
from ..lowering.reduce import REDUCE_SUM, reduced
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor
from .base import REQUIRED, Operator, Type
from .checks import checked_shape
from .shape import reshaped

Labels = list[int]
Term = tuple[Tensor, Labels]


class Einsum(Operator):
    names = ("Einsum",)
    stable_since = 13
    attributes = {"equation": REQUIRED}
    arity = (1, None)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        equation = self.attrs["equation"]
        inputs, arrow, output = equation.replace(" ", "").replace("...", "*").partition("->")
        self.terms: list[str] = inputs.split(",")
        letters = Counter(inputs.replace(",", "").replace("*", ""))
        self.output: str = output if arrow else "*" + "".join(sorted(c for c in letters if letters[c] == 1))
        if (
            "*" in equation
            or len(self.terms) != len(node.inputs)
            or any(term.count("*") > 1 for term in self.terms)
            or len(set(self.output)) != len(self.output)
            or not set(self.output) - {"*"} <= set(letters) <= set(ascii_letters)
        ):
            raise ModelError(f'"{printable(equation)}" is not an equation of {len(node.inputs)} operands')
        if len(self.terms) >= 32:
            raise UnsupportedError("more than 31 operands are not supported")

    def _resolve(self, shapes: Sequence[Shape]) -> tuple[list[Labels], Labels, list[int]]:
        """Return the labels of each input's axes and of the output's, and the size of each label."""
        numbers: dict[str | int, int] = {}
        sizes: list[int] = []
        inputs, most = [], 0
        for term, shape in zip(self.terms, shapes, strict=True):
            if len(shape) == 1 and self.attrs["equation"] == "...ij->...ji":
                return [[0]], [0], [shape[0]]  # FusedMatMul is decomposed into this, and does not transpose a vector.
            extra = len(shape) - len(term.replace("*", ""))
            if extra < 0 or (extra and "*" not in term):
                raise InputError(f'"{printable(term.replace("*", "..."))}" does not fit shape {show_shape(shape)}')
            most = max(most, extra)
            inputs.append([numbers.setdefault(key, len(numbers)) for key in _expand(term, extra)])
            sizes += [1] * (len(numbers) - len(sizes))
            for label, size in zip(inputs[-1], shape, strict=True):
                if size != 1 and sizes[label] not in (1, size):
                    raise InputError(f"shapes {', '.join(map(show_shape, shapes))} do not fit the equation")
                sizes[label] = sizes[label] if size == 1 else size
            if any(size != shape[inputs[-1].index(label)] for label, size in zip(inputs[-1], shape, strict=True)):
                raise InputError(f"a diagonal of shape {show_shape(shape)} has sides of different lengths")
        if len(sizes) > limits.RANK:
            raise UnsupportedError(f"it has {len(sizes)} distinct axes, and the limit is {limits.RANK}")
        return inputs, [numbers[key] for key in _expand(self.output, most)], sizes

    def infer(self, *operands: Tensor) -> Type:
        if any(x.dtype != operands[0].dtype for x in operands):
            raise InputError(f"operands must have one type, got {', '.join(str(x.dtype) for x in operands)}")
        _, output, sizes = self._resolve([x.shape for x in operands])
        return operands[0].dtype, checked_shape(sizes[label] for label in output)

    def cost(self, *operands: Tensor) -> float:
        inputs, output, sizes = self._resolve([x.shape for x in operands])
        if len(operands) < 3:
            return prod(sizes) * 2 * costs.BLAS_MULTIPLY_ADD
        arrays = [np.broadcast_to(False, x.shape) for x in operands]
        arguments: list[Any] = [item for pair in zip(arrays, inputs, strict=True) for item in pair]
        report = np.einsum_path(*arguments, output)[1]
        return float(report.partition("Optimized FLOP count:")[2].split()[0]) * 2 * costs.BLAS_MULTIPLY_ADD

    def evaluate(self, *operands: Array) -> Array:
        inputs, output, _ = self._resolve([x.shape for x in operands])
        arguments: list[Any] = [item for pair in zip(operands, inputs, strict=True) for item in pair]
        return np.asarray(np.einsum(*arguments, output, optimize=len(operands) > 1))

    def plan(self, builder: Builder, *operands: Tensor) -> "Tensor | list[Tensor]":
        dtype, _ = self.infer(*operands)
        inputs, output, sizes = self._resolve([x.shape for x in operands])
        if len(inputs) == 1 and sorted(inputs[0]) == sorted(output):
            return operands[0].transpose([inputs[0].index(label) for label in output])
        if dtype != FLOAT or 0 in sizes:
            return self.plan_numpy(builder, *operands)
        terms = [_diagonal(x, labels) for x, labels in zip(operands, inputs, strict=True)]
        for position, term in enumerate(terms):
            terms[position] = _summed(builder, term, _needed(output, terms, position))
        while len(terms) > 1:
            first, second = _next_pair(terms, output, sizes)
            needed = _needed(output, terms, first, second)
            terms[first] = _contracted(builder, terms[first], terms.pop(second), needed, sizes)
        y, labels = terms[0]
        return y.transpose([labels.index(label) for label in output])


def _needed(output: Labels, terms: list[Term], *positions: int) -> Labels:
    """Return the labels that must outlast the terms at these positions, with those of the output first."""
    others = [label for position, (_, labels) in enumerate(terms) if position not in positions for label in labels]
    return [*dict.fromkeys(output + others)]


def _diagonal(x: Tensor, labels: Labels) -> Term:
    """Return a view in which each label has one axis."""
    distinct = [*dict.fromkeys(labels)]
    strides = [sum([x.strides[axis] for axis, each in enumerate(labels) if each == label]) for label in distinct]
    return x.view(tuple([x.shape[labels.index(label)] for label in distinct]), tuple(strides)), distinct


def _summed(builder: Builder, term: Term, needed: Labels) -> Term:
    """Sum over the axes that are not needed."""
    x, labels = term
    kept = [axis for axis, label in enumerate(labels) if label in needed]
    if len(kept) == len(labels):
        return term
    y = reduced(builder, REDUCE_SUM, x, [axis for axis in range(x.ndim) if axis not in kept])
    return y.transpose(kept), [labels[axis] for axis in kept]


def _next_pair(terms: list[Term], output: Labels, sizes: list[int]) -> tuple[int, int]:
    """Choose greedily the two terms whose product is the smallest, as opt_einsum does."""

    def product_size(pair: tuple[int, int]) -> int:
        labels = {*terms[pair[0]][1], *terms[pair[1]][1]}
        return prod([sizes[label] for label in _needed(output, terms, *pair) if label in labels])

    return min(combinations(range(len(terms)), 2), key=product_size)


def _contracted(builder: Builder, first: Term, second: Term, needed: Labels, sizes: list[int]) -> Term:
    """Multiply two terms, and sum over the labels that they share and that are not needed."""
    left, right = first[1], second[1]
    stack = [label for label in needed if label in left and label in right]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    summed = [label for label in left if label in right and label not in needed]

    def matrices(x: Tensor, labels: Labels, down: Labels, across: Labels) -> Tensor:
        order = [labels.index(label) for label in stack + down + across]
        x = x.broadcast(tuple([sizes[label] for label in labels])).transpose(order)
        sides = [prod([sizes[label] for label in side]) for side in (down, across)]
        return reshaped(builder, x, (*x.shape[: len(stack)], *sides))

    if rows or columns:
        y = multiply(builder, matrices(*first, rows, summed), matrices(*second, summed, columns))
    else:  # A stack of dot products would leave a GEMM's tile all but empty.
        a, b = matrices(*first, [], summed), matrices(*second, [], summed)
        y = reduced(builder, REDUCE_SUM, combine(builder, MUL, a, b), [a.ndim - 1])
    labels = stack + rows + columns
    return reshaped(builder, builder.stored(y), tuple([sizes[label] for label in labels])), labels


def _expand(term: str, extra: int) -> list[str | int]:
    """Return the axes of a term. Those of the ellipsis are counted from its end, as broadcasting aligns them."""
    before, star, after = term.partition("*")
    return [*before, *range(-extra if star else 0, 0), *after]
