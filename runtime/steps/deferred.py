"""Work that has not become a step yet. This is how the steps of several operators fuse."""

from ..graph import Node, Shape
from ..records import NamedTuple
from .builder import Builder
from .tensor import Tensor


class Activation(NamedTuple):
    """A function of each element: a kind from pyx/simd/unary.h, with its parameters."""

    kind: int
    alpha: float = 0.0
    beta: float = 0.0


class Deferred:
    """The work behind a tensor that has no buffer yet. Its reader may extend it, or say where its result goes.

    The planner keeps these rules:

    - A deferred tensor has one reader, who may change the work in place. The tensor is then spent.
    - A tensor that has a second reader is stored as soon as it is made.
    - An operator that does not set `takes_deferred` gets its inputs stored.
    - A node that reads only a shape is no reader. It is planned as soon as the tensor is made.

    `then`, `plus` and `times` return whether the work has taken the operation on. One that refuses changes nothing.
    """

    __slots__ = ("node",)

    def __init__(self, node: Node | None) -> None:
        self.node = node
        """The steps of the work are profiled, and fail, under this node's name."""

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        """Add the steps, and return the result: `destination` if its layout suits, else a new tensor."""
        raise NotImplementedError

    def order(self, tensor: Tensor) -> Shape | None:
        """Return how the result's axes will lie without a destination, outermost first. None is C's order."""
        return None

    def then(self, function: Activation) -> bool:
        """Apply a function to each element."""
        return False

    def plus(self, builder: Builder, shape: Shape, addend: Tensor) -> bool:
        """Add a tensor that broadcasts to `shape`, which is the result's. That tensor may be deferred too."""
        return False

    def times(self, builder: Builder, shape: Shape, factor: Tensor) -> bool:
        """Multiply by a tensor, on the same terms as `plus`."""
        return False


def order_of(x: Tensor) -> Shape | None:
    """Return how a tensor's axes lie, or will lie once it is stored. None is C's order, or that of a broadcast."""
    if x.deferred is not None:
        return x.deferred.order(x)
    return None if x.weights is not None or 0 in x.strides or x.is_dense() else x.order()
