"""The base class of operators, and their registry."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

from ..errors import InputError, ModelError, UnsupportedError, printable
from ..graph import Array, DType, Node, Shape
from ..records import Protocol
from ..steps.builder import Builder
from ..steps.tensor import Tensor

Type: TypeAlias = tuple[DType, Shape]

REQUIRED: Any = object()
"""Stands in `Operator.attributes` for an attribute that has no default."""

REGISTRY: dict[str, type["Operator"]] = {}


class Editor(Protocol):
    """What `Operator.upgrade` may do to the graph around its node."""

    def constant(self, value: Array) -> str:
        """Add a constant, and return its name."""

    def name(self) -> str:
        """Return an unused name for a tensor."""


class Operator:
    """One node, ready to be planned. A subclass with `names` registers itself.

    A subclass gives two methods, which take the node's inputs as arguments, None for an omitted one:

    - `infer(*tensors)` checks types and shapes, and returns the output's (dtype, shape), or a list of them.
    - `evaluate(*arrays)` computes with NumPy, and returns an array, or a list of them. It leaves its inputs unchanged.

    That is enough to run. One that has a kernel, or whose result is a view, also gives `plan(builder, *tensors)`, which
    returns a tensor or a list of them. An operator without `evaluate` is never folded.

    The constructor checks the attributes. Errors need not name the node: the caller adds that.
    """

    names: ClassVar[tuple[str, ...]] = ()
    since: ClassVar[int] = 1
    """The oldest opset whose form of the operator `upgrade` understands."""
    stable_since: ClassVar[int | None] = None
    """The oldest opset, from 13 on, that has its current form. The quantizer writes the lowest that all nodes allow.

    Like `names`, it is not inherited. Without it, a model that uses the operator keeps its own opset.
    """
    added_in: ClassVar[Mapping[Any, int]] = {}
    """The opset of each later addition, which is one of `names`, an attribute, or a pair of attribute and value."""
    attributes: ClassVar[Mapping[str, Any]] = {}
    """Every attribute that the operator takes, with its default. Any other is refused."""
    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    """The least and the greatest number of inputs. None stands for any number."""

    most_outputs: ClassVar[int | None] = 1
    """The greatest number of outputs that a node in a file may have. None stands for any number."""
    optional_outputs: ClassVar[bool] = False
    """The outputs after the first are optional and change no other, so those that nothing reads are omitted."""
    output_types: "tuple[int | DType | Callable[..., DType | None] | None, ...]" = (0,)
    """For each output, its type, the position of the input whose type it has, a function of the inputs' types, or None.

    The last repeats.
    """
    typed_results: ClassVar[slice] = slice(None)
    """Selects the outputs of the operator's subgraphs that have the same types as its own outputs."""
    shape_inputs: tuple[int, ...] = ()
    """The inputs whose values `infer` and `plan` need. The planner sees to it that they are known."""
    weight_inputs: tuple[int, ...] = ()
    """The inputs that `plan` reads only through `Builder.packed`. Constants there have `weights` and no `value`."""
    dynamic: bool = False
    """The output's shape is known only once it is computed. Such an operator has `evaluate` alone."""
    stateful: bool = False
    """The output differs from run to run, so it is never folded."""
    reads_data: bool = True
    """False if the output depends on the input's shape alone. The planner then calls `evaluate` with the tensor."""
    views: bool = False
    """`plan` mostly returns views of its first input. The planner reuses them for another input that lies alike."""
    reshapes: bool = False
    """The result is the first input in another shape."""
    takes_sizes: bool = False
    """`evaluate` also takes short lists of integers as arrays of objects, so that the sizes among them can vary."""
    takes_strings: bool = False
    """`infer` and `evaluate` also serve for tensors of strings. `plan` never sees one: see engine/objects.py."""
    takes_deferred: bool = False
    """`plan` accepts deferred tensors, and calls `Builder.stored` on those that it cannot extend."""

    infer: Callable[..., "Type | list[Type]"]
    evaluate: Callable[..., "Array | list[Array]"]
    plan: Callable[..., "Tensor | list[Tensor]"]
    plan_fixed: Callable[..., "list[Tensor] | None"]
    """Lets a dynamic operator stay in its segment, for inputs at which its shapes need no data. Else it gives None."""
    own_form: Callable[..., list[Node]]
    """Takes the place of `plan`: given its first input's type and an `Editor`, it returns the nodes that run it."""
    present: Callable[..., Any]
    """Gives the result of a dynamic operator of one input as the caller gets it. It is applied after the run."""

    def __init_subclass__(cls) -> None:
        REGISTRY.update(dict.fromkeys(cls.__dict__.get("names", ()), cls))

    def __init__(self, node: Node) -> None:
        self.node = node
        self.attrs = {**self.attributes, **node.attrs}
        if self.attrs:
            for name, value in self.attrs.items():
                if name not in self.attributes:
                    raise UnsupportedError(f'attribute "{printable(name)}" is not supported')
                if value is REQUIRED:
                    raise ModelError(f'attribute "{name}" is missing')
        (least, most), inputs = self.arity, node.inputs
        if len(inputs) < least or ("" in inputs and (most is None or "" in inputs[:least])):
            raise ModelError(f"a required input is missing: it has {sum(map(bool, inputs))}, and needs {least}")
        if most is not None and len(inputs) > most:
            raise ModelError(f"it has {len(inputs)} inputs, but takes at most {most}")

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        """Return nodes that mean at opset `target` what `node` means at `opset`."""
        return [node]

    def cost(self, *inputs: Any) -> float:
        """Estimate the nanoseconds of `evaluate` beyond a pass over its data, for tensors that `infer` has accepted.

        An operator that can work for long on little data says so here, and so comes under the limit on work.
        """
        return 0.0

    def plan_numpy(self, builder: Builder, *inputs: Tensor | None) -> list[Tensor]:
        """Plan one step that calls `evaluate`: the default `plan`, and the fallback of one that has a kernel."""
        types = self.infer(*inputs)
        outputs = [builder.new(*kind) for kind in (types if isinstance(types, list) else [types])]
        builder.numpy(self.evaluate, inputs, outputs, self.cost(*inputs))
        return outputs


Operator.plan = Operator.plan_numpy


def axis_index(axis: int, ndim: int) -> int:
    """Check an axis that may count from the end, and return it counted from the start."""
    if not -ndim <= axis < ndim:
        raise InputError(f"axis {axis} is out of range for {ndim} dimensions")
    return axis % ndim
