"""Matrices that are quantized in blocks, for products that quantize their inputs as they run."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from ..graph import Array, Graph, Node
from ..lowering.matmul import multiply
from ..passes import blockwise
from ..passes.blockwise import Blocks, Matrix
from ..passes.rewrite import Rewriter
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .calibration import observe_input, watch
from .editing import Editor, all_nodes
from .forms import Choice, Form, Job
from .gptq import Gptq, damped
from .layers import WeightView

SMALLEST_SHARE = 1 / 24
"""The smallest matrices keep 8 bits, up to this share of the weights: each does as much harm as a large one."""
HESSIAN_BYTES = 512 << 20
"""The samples are run as often as it takes to hold no more than this in Hessians."""
_WEIGHT_NOISE, _ACTIVATION_NOISE = 3.0, 1e-4
"""These are typical variances of rounding errors, relative to the signal. Each bit of a weight quarters the first."""


class BlockWeights:
    """One matrix in blocks of 4 or 8 bits. It is rounded to nearest on first use, unless `fit` came before."""

    def __init__(self, matrix: Matrix, bits: int) -> None:
        self.matrix, self.bits = matrix, bits
        self.block = blockwise.block_size(matrix.rows.shape[1], bits)

    @cached_property
    def blocks(self) -> Blocks:
        return blockwise.quantize(self.matrix.rows, self.bits, self.block)

    def fit(self, gptq: Gptq) -> None:
        """Round by GPTQ, with the scales that suit its measure of the error."""
        rows = self.matrix.rows
        importance = (gptq.importance / gptq.importance.max()).astype(np.float32)
        scales = blockwise.matrix_scales(rows, self.bits, self.block, importance)
        by_weight = np.repeat(scales.T, self.block, 0)[: rows.shape[1]]
        values = gptq.round(rows.T[None], by_weight[None], blockwise.value_range(self.bits))[0].T
        packed = blockwise.bit_packed(blockwise.in_blocks(values, self.block), self.bits)
        self.blocks = Blocks(np.ascontiguousarray(packed), scales, rows.shape[1], self.bits)


class BlockForm(Form):
    """MatMulNBits and GatherBlockQuantized, for all the readers of one matrix."""

    def __init__(self, weights: WeightView, stored: BlockWeights, integer: bool) -> None:
        super().__init__(weights)
        self.stored, self.bits, self.integer = stored, stored.bits, integer
        self.name = f"dynamic int{self.bits}" if integer else f"int{self.bits} weights"
        self.loss = _WEIGHT_NOISE / 4**self.bits + integer * _ACTIVATION_NOISE

    @property
    def nbytes(self) -> float:
        return self.weights.values.size * (self.bits / 8 + 4 / self.stored.block)

    def prepare(self) -> None:
        _ = self.stored.blocks

    def write(self, editor: Rewriter, node: Node) -> None:
        assert isinstance(editor, Editor)
        readers = [editor.copies[reader] for reader in self.stored.matrix.readers]
        blockwise.replace_readers(editor, readers, self.stored.blocks, self.integer)


def block_choices(
    matrices: Sequence[Matrix], found: Sequence[WeightView], large: set[WeightView], job: Job
) -> tuple[list[Choice], set[Node]]:
    """Return a choice for each matrix but the small tables, and all the nodes that those choices stand for.

    A matrix steps back from 4 bits to 8, then to float activations, and then to float.
    """
    views = {weights.node: weights for weights in found}
    matrices = [matrix for matrix in matrices if _products(matrix) or views[matrix.readers[0]] in large]
    sensitive = _sensitive_readers(job.graph, matrices) if job.bits == 4 else set()
    choices, first = [], []
    for matrix in matrices:
        products = _products(matrix)
        weights, stored = views[(products or matrix.readers)[0]], [BlockWeights(matrix, 8)]
        if job.bits == 4 and sensitive.isdisjoint(matrix.readers):
            stored.insert(0, BlockWeights(matrix, 4))
        forms = [BlockForm(weights, each, bool(products)) for each in stored]
        if products:
            forms.append(BlockForm(weights, stored[-1], False))
        choices.append(Choice(weights, forms))
        first.append(stored[0])
    if job.calibration:
        _fit_to_samples(first, job)
    return choices, {node for matrix in matrices for node in matrix.readers}


def block_fallback(weights: WeightView, job: Job) -> list[Form]:
    """Return the form for a product whose input has outliers that no static range can hold, if it suits blocks."""
    matrices = blockwise.find_matrices([weights.node], job.graph.constants)
    return [BlockForm(weights, BlockWeights(matrix, 8), True) for matrix in matrices]


def _products(matrix: Matrix) -> list[Node]:
    return [node for node in matrix.readers if node.op != "Gather"]


def _is_table(matrix: Matrix) -> bool:
    return any(node.op == "Gather" for node in matrix.readers)


def _sensitive_readers(graph: Graph, matrices: Sequence[Matrix]) -> set[Node]:
    """Return the readers of the matrices that keep 8 bits where the others get 4.

    Those are the ones whose products the model returns, such as logits and cached values, tied embeddings, small
    tables such as those of positions, and the smallest matrices.
    The mixes of llama.cpp favour much the same ones by their names.
    """
    sizes = [matrix.rows.size for matrix in matrices]
    room, largest = SMALLEST_SHARE * sum(sizes), 0
    for size in sorted(set(sizes)):
        room -= size * sizes.count(size)
        largest = size if room >= 0 else largest
    found = _returned_products(graph)
    for matrix in matrices:
        is_table, size = _is_table(matrix), matrix.rows.size
        if size <= largest or (is_table and (_products(matrix) or size <= SMALLEST_SHARE * sum(sizes))):
            found.update(matrix.readers)
    return found


def _returned_products(graph: Graph) -> set[Node]:
    """Return the products from which a way leads to an output without another product or a residual sum on it."""
    producers = {name: node for node in all_nodes(graph) for name in node.outputs}
    waiting = [info.name for inner in graph.walk() for info in inner.outputs]
    reached: set[Node] = set()
    while waiting:
        node = producers.get(waiting.pop())
        if node is not None and node not in reached:
            reached.add(node)
            computed = [name for name in node.inputs if name and name not in graph.constants]
            if node.op not in ("MatMul", "Gemm", "Shape") and not (node.op == "Add" and len(computed) > 1):
                waiting += computed
    return {node for node in reached if node.op in ("MatMul", "Gemm")}


class _Hessian:
    """Observes inputs X, and sums X'X over them."""

    def __init__(self, depth: int, is_transposed: bool) -> None:
        self.total, self.rows = np.zeros((depth, depth), np.float32), 0
        self._is_transposed = is_transposed

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        """The product comes from our own kernel, because the threads of NumPy's BLAS would fight the model's."""
        depth, rows = len(self.total), builder.dense(x.transpose((1, 0)) if self._is_transposed else x)
        if rows.shape[-1:] == (depth,):  # If not, the layer itself says what is wrong.
            rows = rows.view((rows.size // depth, depth), (depth, 1))
            watch(builder, self._add, rows, multiply(builder, rows.transpose((1, 0)), rows))
        return x

    def _add(self, rows: Array, product: Array) -> None:
        if np.isfinite(product.trace()):
            self.total += product
            self.rows += len(rows)


def _fit_to_samples(matrices: Iterable[BlockWeights], job: Job) -> None:
    """Round these by GPTQ, on the float model's activations. Tables, and what no sample reaches, round to nearest."""
    by_inputs: dict[frozenset[tuple[str, bool]], list[BlockWeights]] = {}
    for stored in matrices:
        inputs = frozenset((node.inputs[0], bool(node.attrs.get("transA"))) for node in stored.matrix.readers)
        if not _is_table(stored.matrix) and len({is_transposed for _, is_transposed in inputs}) == 1:
            by_inputs.setdefault(inputs, []).append(stored)
    batches: list[list[list[BlockWeights]]] = []
    room = 0
    for group in by_inputs.values():
        nbytes = 4 * group[0].matrix.rows.shape[1] ** 2
        if nbytes > room:
            batches.append([])
            room = HESSIAN_BYTES
        batches[-1].append(group)
        room -= nbytes
    for number, batch in enumerate(batches, 1):
        part = f", part {number} of {len(batches)}" if len(batches) > 1 else ""
        hessians = _observe([group[0].matrix for group in batch], job, f"observing matrices{part}")
        for group in job.progress.track(f"GPTQ{part}", batch):
            hessian = hessians.pop(0)
            if hessian.rows:
                gptq = Gptq(damped(hessian.total[None], hessian.rows))
                for stored in group:
                    stored.fit(gptq)


def _observe(matrices: Sequence[Matrix], job: Job, stage: str) -> list[_Hessian]:
    editor, hessians = Editor(job.graph), []
    for rows, readers in matrices:
        hessians.append(_Hessian(rows.shape[1], bool(readers[0].attrs.get("transA"))))
        for node in readers:
            observe_input(editor, node, hessians[-1])
    model = job.start(editor.finish())
    for feed in job.progress.track(stage, job.calibration):
        model.run(feed)
    return hessians
