"""Chains: image operators stay deferred while they can be joined into one step. See pyx/conv/chain.pyx."""

from math import gcd, prod
from typing import Any

from .. import costs
from .._kernels import chain as kernel
from .._kernels.pixelwise import COMBINE_ADD, COMBINE_ASSIGN, COMBINE_MULTIPLY, ConvertStage, Load, Map, Store
from .._kernels.window import GemmConv, Spread
from ..graph import DType, Node, Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.deferred import Deferred, order_of
from ..steps.quantized import INT8_STORAGE
from ..steps.tensor import FLOAT, HALF, INT32, Tensor, channels_last, derive, pinned
from .functions import AFFINE, GATE, NONE, Activation, fits_epilogue
from .window import spatial


class Epilogue(NamedTuple):
    """An activation that a microkernel applies to its accumulators, and then a scale and a shift."""

    kind: int = NONE
    alpha: float = 0.0
    beta: float = 0.0
    scale: float = 1.0
    shift: float = 0.0


PLAIN = Epilogue()

_ELEMENTS = {FLOAT: kernel.FLOAT32, HALF: kernel.FLOAT16, INT8_STORAGE: kernel.INT8, INT32: kernel.INT32}
LINK_TYPES = (FLOAT, HALF, INT8_STORAGE)
"""The types in which a chain can load, pool and upsample an image."""

MOST_STAGES = 48


class ImageStrides(NamedTuple):
    image: int
    row: int
    depth: int
    column: int
    channel: int


class LoadSpec(NamedTuple):
    """How to load the channels of a link from `first` to `last`. `gate` is a gate's stride from image to image."""

    first: int
    last: int
    strides: ImageStrides
    repeat: Shape = (1, 1, 1)
    combination: int = COMBINE_ASSIGN
    gate: int | None = None


class MapSpec(NamedTuple):
    first: int
    last: int
    kind: int
    alpha: float
    beta: float


class StageSpec:
    """A kind of stage from the kernels, the hashable spec that it is made from, and its operands."""

    __slots__ = ("epilogue", "kind", "operands", "spec")

    def __init__(self, kind: type[kernel.Stage], spec: Any, *operands: Tensor | None) -> None:
        self.kind = kind
        self.spec = spec
        self.operands = operands
        self.epilogue = PLAIN

    def finishes(self, channels: int) -> bool:
        """Return whether the stage can apply an epilogue to all the channels of its link."""
        if self.kind not in (Load, Map):
            return self.kind not in (Spread, ConvertStage)
        covers_all = self.spec.first == 0 and self.spec.last == channels
        return bool(covers_all and (self.kind is Map or self.spec.strides.channel == 1))


class Link(NamedTuple):
    """A tensor in a chain, and the stages that make it."""

    size: Shape
    channels: int
    stages: list[StageSpec]
    dtype: DType
    node: Node | None = None
    """The node after which a profile names the step."""
    cost_before: float = 0.0
    flops_before: float = 0.0
    """These are the cost and the flops of all the links before this one."""

    def geometry(self) -> tuple[Any, ...]:
        """Return the link as the kernel takes it."""
        stages = tuple([(stage.kind, stage.spec, stage.epilogue) for stage in self.stages])
        return self.size, self.channels, stages, _ELEMENTS[self.dtype]

    def loaded_from(self, x: Tensor | None) -> "Link":
        """Return a link that loads this one from a dense channels-last tensor."""
        rows, depth, width = self.size
        line = width * self.channels
        strides = ImageStrides(rows * depth * line, depth * line, line, self.channels, 1)
        return Link(
            self.size, self.channels, [StageSpec(Load, LoadSpec(0, self.channels, strides), x, None)], self.dtype
        )

    @property
    def row_bytes(self) -> int:
        return self.size[1] * self.size[2] * self.channels * self.dtype.itemsize


def is_image(x: Tensor, *dtypes: DType) -> bool:
    """Return whether a chain can hold a tensor, which must have one of these types, or else be float32."""
    return x.dtype in (dtypes or (FLOAT,)) and 3 <= len(x.shape) <= 5 and 0 not in x.shape


def lies_as_image(x: Tensor) -> bool:
    """Return whether a chain can hold a tensor, and its channels are adjacent, or are going to be."""
    if not is_image(x, *LINK_TYPES):
        return False
    if x.deferred is None:
        return x.shape[1] > 1 and has_adjacent_channels(x)
    order = order_of(x)
    return order is not None and order[-1] == 1


def image_strides(x: Tensor) -> ImageStrides:
    row, depth, column = spatial(x.strides[2:], 0)
    return ImageStrides(x.strides[0], row, depth, column, 1 if x.shape[1] == 1 else x.strides[1])


def _has_adjacent_pixels(x: Tensor) -> bool:
    (_, depth, width), strides = spatial(x.shape[2:]), image_strides(x)
    return (strides.row if depth == 1 == width else strides.column) == 1


def _is_gate(spec: LoadSpec) -> bool:
    """Return whether a load multiplies by one number for each channel."""
    strides = spec.strides
    return spec.combination == COMBINE_MULTIPLY and (strides.row, strides.depth, strides.column) == (0, 0, 0)


def _is_plain_load(stage: StageSpec) -> bool:
    """Return whether a stage loads adjacent channels, without a gate or an epilogue."""
    return (
        stage.kind is Load and stage.epilogue == PLAIN and stage.spec.gate is None and stage.spec.strides.channel == 1
    )


def has_adjacent_channels(x: Tensor) -> bool:
    return (x.strides[1] == 1 or x.shape[1] == 1) and min(x.strides) >= 0


def followed_by(epilogue: Epilogue, function: Activation) -> Epilogue | None:
    """Return one epilogue that applies `function` after `epilogue`, if there is such a one.

    Steps of arithmetic are not merged: that would lose cancellations such as (x - 0.3) * 1e9, and infinities. Only a
    hard swish, which rounds in a way of its own already, takes both a scale and the shift after it.
    """
    kind, alpha, beta = function
    if kind != AFFINE:
        return Epilogue(kind, alpha, beta) if epilogue == PLAIN and fits_epilogue(kind) else None
    activation, low, high, scale, shift = epilogue
    if shift == 0 and (scale == 1 or (activation == GATE and alpha == 1 and 1e-6 < abs(scale) < 1e6)):
        return Epilogue(activation, low, high, scale * alpha, beta)
    return None


class DeferredChain(Deferred):
    """Image layers that will run as one step. A chain has only one reader, so each method adds to it in place."""

    __slots__ = ("batch", "cost", "flops", "links", "size", "stage_count", "weight_bytes")

    def __init__(self, node: Node | None, shape: Shape, dtype: DType) -> None:
        """Start a chain whose first link is still to be loaded."""
        super().__init__(node)
        self.batch = shape[0]
        self.links = [Link(spatial(shape[2:]), shape[1], [], dtype)]
        self.size = prod(shape)
        """The number of elements in the last link."""
        self.cost = self.flops = 0.0
        self.weight_bytes = self.stage_count = 0

    @classmethod
    def load(cls, builder: Builder, x: Tensor) -> "DeferredChain":
        """Return a new chain that starts from a tensor, which is stored if it is deferred."""
        x = builder.stored(x)
        if not has_adjacent_channels(x) and not (_has_adjacent_pixels(x) and min(x.strides) >= 0):
            x = builder.dense(x, channels_last(x.ndim))
        chain = cls(builder.node, x.shape, x.dtype)
        chain.append(StageSpec(Load, LoadSpec(0, x.shape[1], image_strides(x)), x, None))
        return chain

    def tensor(self, shape: Shape) -> Tensor:
        result = Tensor(self.dtype, shape)
        result.deferred = self
        return result

    @property
    def stages(self) -> list[StageSpec]:
        """The stages that make the last link."""
        return self.links[-1].stages

    @property
    def dtype(self) -> DType:
        return self.links[-1].dtype

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def combine(self, x: Tensor, combination: int) -> None:
        """Assign, add or multiply a stored tensor of the last link's shape."""
        self._load(LoadSpec(0, x.shape[1], image_strides(x), (1, 1, 1), combination), x)

    def _load(self, spec: LoadSpec, x: Tensor) -> None:
        """Add a load. A gate shares one pass with the load before it, or with a sum after it."""
        before = self.stages[-1] if self.stages else None
        if before and _is_plain_load(before) and (before.spec.first, before.spec.last) == (spec.first, spec.last):
            loaded, _ = before.operands
            if before.spec.combination == COMBINE_ASSIGN and _is_gate(spec):
                before.spec, before.operands = before.spec._replace(gate=spec.strides.image), (loaded, x)
                return
            if _is_gate(before.spec) and spec.combination == COMBINE_ADD:
                before.spec, before.operands = spec._replace(gate=before.spec.strides.image), (x, loaded)
                return
        self.append(StageSpec(Load, spec, x, None))

    def append(self, stage: StageSpec, dtype: "DType | None" = None) -> None:
        """Add a stage that changes the last link in place. One on int8 says in `dtype` what its results stand for."""
        if dtype is not None:
            self.links[-1] = self.links[-1]._replace(dtype=dtype)
        self.stages.append(stage)
        self.stage_count += 1
        self.cost += costs.STAGE * self.size

    def extend(
        self, node: Node | None, stage: StageSpec, shape: Shape, cost: float, flops: float, dtype: "DType | None" = None
    ) -> None:
        """Add a link of this shape, which `stage` makes from the last. Its type is by default the same."""
        dtype = self.dtype if dtype is None else dtype
        self.links.append(Link(spatial(shape[2:]), shape[1], [stage], dtype, node, self.cost, self.flops))
        self.size = prod(shape)
        self.stage_count += 1
        self.cost += cost
        self.flops += flops
        self.weight_bytes += getattr(stage.spec, "weight_bytes", 0)

    def upsampled_channels(self, lanes: int, aligned: bool) -> Shape:
        """Return the `edges` of pyx/conv/winograd_2d.pxi, in whole vectors, if tiles are `aligned` with the repeats."""
        channels, stages = self.links[-1].channels, self.stages
        if len(self.links) > 1 or not aligned:
            return 0, 0, channels, channels
        loads = [(s.spec, gcd(s.spec.repeat[0], s.spec.repeat[2], 4)) for s in stages if s.kind is Load]
        first: list[int] = []
        last: list[int] = []
        for most in 2, 1:
            specs = [spec for spec, repeat in loads if repeat <= most]
            first.append(min([spec.first for spec in specs], default=first[0] if first else 0) // lanes * lanes)
            stop = max([spec.last for spec in specs], default=first[-1])
            last.append(min(stop + -stop % lanes, channels))
        return *first, *last[::-1]

    def then(self, function: Activation) -> bool:
        channels, stage = self.links[-1].channels, self.stages[-1]
        epilogue = followed_by(stage.epilogue, function) if stage.finishes(channels) else None
        if epilogue is None:
            if self.stage_count >= MOST_STAGES:
                return False
            epilogue = followed_by(PLAIN, function)
            stage = StageSpec(Map, MapSpec(0, channels, *(Activation(NONE) if epilogue else function)))
            self.append(stage)
        stage.epilogue = epilogue or PLAIN
        return True

    def plus(self, builder: Builder, shape: Shape, addend: Tensor) -> bool:
        return self._with(builder, shape, addend, COMBINE_ADD)

    def times(self, builder: Builder, shape: Shape, factor: Tensor) -> bool:
        return self._with(builder, shape, factor, COMBINE_MULTIPLY)

    def _with(self, builder: Builder, shape: Shape, x: Tensor, combination: int) -> bool:
        other = x.deferred
        if self.stage_count >= MOST_STAGES or len(x.shape) > len(shape):
            return False
        if isinstance(other, DeferredChain) and x.shape == shape:
            load = other.stages[0]
            if other.stage_count == 1 and _is_plain_load(load):
                loaded, _ = load.operands
                assert loaded is not None
                self._load(load.spec._replace(combination=combination), loaded)
                return True
            if len(self.links) == 1 < len(other.links):
                return False  # the other has more to gain from going on
        x = builder.stored(x)
        whole = x.broadcast(shape)
        if not has_adjacent_channels(whole):
            return False
        if combination != COMBINE_ADD or not self._add_in_gemm(whole):
            self.combine(whole, combination)
        return True

    def _add_in_gemm(self, addend: Tensor) -> bool:
        """Have the last stage add a tensor to its accumulators, if it is a convolution that can."""
        stage = self.stages[-1]
        if stage.kind is not GemmConv or stage.epilogue != PLAIN or stage.spec.window.transposed:
            return False
        weights, bias, earlier_addend = stage.operands
        if earlier_addend is not None or not addend.is_dense(channels_last(addend.ndim)):
            return False
        stage.spec = stage.spec._replace(addend=(prod(addend.shape[1:]), addend.shape[1]))
        stage.operands = weights, bias, addend
        return True

    def only_loads(self) -> bool:
        """Return whether the chain has one link, and only loads read images, all with adjacent channels."""
        readers = [stage for stage in self.stages if hasattr(stage.spec, "strides")]
        return len(self.links) == 1 and all(stage.kind is Load and stage.spec.strides.channel == 1 for stage in readers)

    def repeat(self, shape: Shape, factors: Shape) -> None:
        """Upsample a chain that `only_loads` to `shape`, by repeating each pixel."""
        stages = self.stages
        for stage in stages:
            if stage.kind is Load:
                repeat = tuple([a * b for a, b in zip(stage.spec.repeat, spatial(factors), strict=True)])
                stage.spec = stage.spec._replace(repeat=repeat)
        self.links[0], self.size = self.links[0]._replace(size=spatial(shape[2:])), prod(shape)
        self.cost *= prod(factors)

    def include(self, part: "DeferredChain", first: int) -> None:
        """Load the channels from `first` on as a chain of one link would."""
        for stage in part.stages:
            stage.spec = stage.spec._replace(first=stage.spec.first + first, last=stage.spec.last + first)
            self.stages.append(stage)
        self.stage_count += part.stage_count
        self.cost += part.cost

    def order(self, tensor: Tensor) -> Shape:
        return channels_last(tensor.ndim)

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        links, strides = self.links, None
        assert (links[-1].size, links[-1].channels) == (spatial(tensor.shape[2:]), tensor.shape[1]), (
            "the tensor is spent"
        )
        if destination is None or not (has_adjacent_channels(destination) or _has_adjacent_pixels(destination)):
            destination = builder.new(self.dtype, tensor.shape, channels_last(tensor.ndim))
        if has_adjacent_channels(destination):
            strides = image_strides(destination)[:4]
        else:
            last = links[-1]
            store = StageSpec(Store, LoadSpec(0, last.channels, image_strides(destination)), destination)
            links = [*links[:-1], last._replace(stages=[*last.stages, store])]
        totals = [(link.cost_before, link.flops_before) for link in links[1:]] + [(self.cost, self.flops)]
        start, first, (cost, flops) = 0, links[0], (0.0, 0.0)
        for stop in [*self._cuts(builder, links, strides, [cost for cost, _ in totals]), len(links) - 1]:
            piece, link, y = [first, *links[start + 1 : stop + 1]], links[stop], destination
            if stop < len(links) - 1:
                y = builder.new(link.dtype, (self.batch, link.channels, *link.size), channels_last(5))
                first = link.loaded_from(y)
            geometry = tuple([link.geometry() for link in piece]), strides if y is destination else image_strides(y)[:4]
            work = totals[stop][0] - cost, totals[stop][1] - flops
            operands = [operand for link in piece for stage in link.stages for operand in stage.operands]
            descriptor = builder.descriptor(kernel.Chain, builder.threads, self.batch, *geometry, *work)
            builder.step(descriptor, y, *operands, node=_joint_node(*[link.node for link in piece]) or self.node)
            start, (cost, flops) = stop, totals[stop]
        return destination

    def _cuts(self, builder: Builder, links: list[Link], strides: Shape | None, work: list[float]) -> list[int]:
        """Return the inner links that are better stored."""
        if builder.isa.l2_bytes > kernel.SMALL_CACHE or len(links) < 3:
            return []
        from .chain_cuts import cheapest_cuts

        geometry = tuple([link.geometry() for link in links])
        loads = tuple([link.loaded_from(None).geometry() for link in links])
        itemsizes, per_image = tuple([link.dtype.itemsize for link in links]), tuple([x / self.batch for x in work])
        mask = pinned(
            derive(cheapest_cuts, builder.isa, builder.threads, geometry, strides, loads, itemsizes, per_image)
        )
        return [index for index in range(len(links)) if mask >> index & 1]


def _joint_node(*candidates: Node | None) -> Node | None:
    """Return a node that stands for all the layers of a chain, in a profile and in errors."""
    nodes = [*filter(None, candidates)]
    if len(nodes) < 2:
        return nodes[0] if nodes else None
    ops = "+".join({node.op.removeprefix("weebill."): None for node in nodes})
    return Node(ops, [], [], name=", ".join([node.name for node in nodes]))
