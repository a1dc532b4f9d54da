"""Ways to damage a model and its feed. Each takes a `Case`, and changes it in place."""

from collections.abc import Callable
from random import Random
from typing import Any

import numpy as np

from weebill import ops
from weebill.graph import Array, Graph, Node, ValueInfo
from weebill.onnx.file import CURRENT, ModelFile

SMALL = (-3, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 31, 33, 64, 65)
LARGE = (255, 1000, 4097, 1 << 16, 1 << 20, 1 << 28, (1 << 31) - 1, 1 << 31, 1 << 32, 1 << 40, 1 << 62, (1 << 63) - 1)
FLOATS = (0.0, -0.0, 0.5, -1.0, 2.0, 1e-3, 1e-42, 1e5, 3e9, 1e19, -1e19, 3e38, np.inf, -np.inf, np.nan)
DTYPES = [np.dtype(code) for code in "fffdeqqibBhHIQ?"]
WORDS = """SAME_UPPER SAME_LOWER VALID NOTSET nearest linear cubic reflect edge wrap constant align_corners asymmetric
    tf_crop_and_resize half_pixel floor ceil reverse bidirectional add mul max tanh CRD not_larger ij,jk->ik ...i,i"""


class Case:
    """A model and a feed, with the random numbers that damage them."""

    def __init__(self, file: ModelFile, feed: dict[str, Any], random: Random) -> None:
        self.file, self.feed, self.random = file, feed, random

    def graph(self) -> Graph:
        graphs = [*self.file.graph.walk(), *[function.body for function in self.file.functions.values()]]
        return self.random.choice(graphs)

    def node(self) -> Node:
        return self.random.choice(self.graph().nodes)

    def name(self) -> str:
        return self.random.choice(["", *self.feed, *self.graph().constants, *self.node().outputs, *self.node().inputs])

    def integer(self, old: int = 0) -> int:
        choice = self.random.choice
        value = choice([old + choice((-1, 1)), choice(SMALL), choice(SMALL), choice(LARGE) * choice((1, 1, 1, -1))])
        return max(-1 << 63, min(value - (value < -1 << 62), (1 << 63) - 1))

    def size(self, old: int) -> int:
        choice = self.random.choice
        return max(0, choice([old + 1, old - 1, 2 * old, old // 2, 0, 1, 1, choice(SMALL), choice(SMALL), 300]))

    def reshaped(self, array: Array) -> Array:
        shape, random = list(array.shape), self.random
        if not shape or random.random() < 0.15:
            shape.insert(random.randint(0, len(shape)), self.size(1))
        elif random.random() < 0.15:
            del shape[random.randrange(len(shape))]
        else:
            axis = random.randrange(len(shape))
            shape[axis] = self.size(shape[axis])
        return np.resize(array, shape) if np.prod(shape, dtype=float) < 1e6 else array

    def array(self, array: Array) -> Array:
        random = self.random
        if random.random() < 0.1:
            return array.astype(str).astype(object) if random.random() < 0.15 else array.astype(random.choice(DTYPES))
        if not array.size or random.random() < (0.2 if array.size < 9 and array.dtype.kind == "i" else 0.55):
            return self.reshaped(array)
        array = array.copy()
        flat, index = array.reshape(-1), random.randrange(array.size)
        value = random.choice(FLOATS) if array.dtype.kind == "f" else self.integer(int(flat[index]))
        flat[index if random.random() < 0.8 else slice(None)] = np.array(value).astype(array.dtype)
        return array

    def value(self, old: Any) -> Any:
        """An attribute: mostly of the old one's type."""
        random = self.random
        if type(old) not in (int, float, str, tuple, np.ndarray) or random.random() < 0.05:
            old = random.choice([1, 1, 1.0, "", (1,), (1, 1), (1.0,), ("",), np.ones(1, np.float32)])
        if isinstance(old, tuple):
            items = list(old) or [1] * random.choice((1, 2, 2, 3, 4))
            index = random.randrange(len(items))
            if random.random() < 0.2:
                return tuple(random.choice([items[1:], items + items[:1], items * 2, items[::-1], []]))
            items[index] = self._like(items[index])
            return tuple(items if random.random() < 0.8 else [items[index]] * len(items))
        return self._like(old)

    def _like(self, old: Any) -> Any:
        if isinstance(old, np.ndarray):
            return self.array(old)
        if isinstance(old, str):
            return self.random.choice([*WORDS.split(), "", old[1:], old * 2, "\x1b[2J"])
        return self.random.choice(FLOATS) if isinstance(old, float) else self.integer(old)


def change_attribute(case: Case) -> None:
    node = case.node()
    defaults = dict(getattr(ops.find(node.op), "attributes", {}))
    name = case.random.choice([*node.attrs, *node.attrs, *defaults])
    node.attrs[name] = case.value(node.attrs.get(name, defaults.get(name)))
    if case.random.random() < 0.08:
        del node.attrs[name]


def change_constant(case: Case) -> None:
    constants = case.graph().constants
    name = case.random.choice(list(constants))
    constants[name] = case.array(constants[name])


def change_input(case: Case) -> None:
    name = case.random.choice(list(case.feed))
    case.feed[name] = case.array(case.feed[name])
    if case.random.random() < 0.9:
        case.file.graph.inputs = [
            i._replace(dtype=None, shape=None) if i.name == name else i for i in case.file.graph.inputs
        ]


def change_a_size_everywhere(case: Case) -> None:
    """Most of the model stays consistent, so that odd sizes get as far as the kernels."""
    graph, random = case.file.graph, case.random
    old = random.choice([size for x in [*case.feed.values(), *graph.constants.values()] for size in x.shape])
    new = case.size(old)
    for arrays in case.feed, graph.constants:
        for name, array in arrays.items():
            shape = [new if size == old else size for size in array.shape]
            if array.dtype == np.int64 and array.ndim == 1 and array.size < 7 and old > 2:
                arrays[name] = np.where(array == old, new, array)
            elif np.prod(shape, dtype=float) < 1e6:
                arrays[name] = np.resize(array, shape)
    graph.inputs = [info._replace(shape=None) for info in graph.inputs]
    for node in graph.nodes:
        node.attrs.pop("kernel_shape" if node.op.startswith("Conv") else "", None)


def swap_input_and_constant(case: Case) -> None:
    graph = case.file.graph
    name = case.random.choice([*case.feed, *graph.constants])
    if name in case.feed:
        graph.constants[name] = case.feed.pop(name)
    else:
        case.feed[name] = array = graph.constants.pop(name)
        graph.inputs.append(ValueInfo(name, array.dtype, case.random.choice([None, array.shape])))
        graph.inputs = list({info.name: info for info in graph.inputs}.values())


def override_a_constant(case: Case) -> None:
    graph = case.file.graph
    name = case.random.choice(list(graph.constants))
    graph.inputs.append(ValueInfo(name, graph.constants[name].dtype, None))
    if case.random.random() < 0.7:
        case.feed[name] = case.array(graph.constants[name])


def insert_view(case: Case) -> None:
    """One input of a node becomes reversed, transposed or broadcast, also to a huge size."""
    graph, random = case.graph(), case.random
    node, name = random.choice(graph.nodes), f"view{random.getrandbits(24)}"
    index = random.randrange(len(node.inputs))
    source, constants, nodes = node.inputs[index], [], []
    kind = random.randrange(4)
    if kind == 0:
        op, constants = "Slice", [[-1], [-1 << 62], [random.randint(-2, 1)], [random.choice((-1, -1, -2, -1 << 40))]]
    elif kind == 1:
        op, nodes = "Transpose", [Node("Transpose", [source], [f"{name}t"]), Node("Neg", [f"{name}t"], [f"{name}n"])]
        source = nodes[-1].outputs[0]
    else:
        op, shape = "Expand", [1] * random.randint(1, 4)
        shape[axis := random.randrange(len(shape))] = abs(case.integer(2))
        constants = [np.array(shape, np.uint64).astype(np.int64)]
        if kind == 3:
            case.file.graph.constants |= {f"{name}{n}": np.array([n]) for n in (0, 1, axis - len(shape))}
            bounds = [f"{name}{n}" for n in (0, 1, axis - len(shape))]
            source, nodes = f"{name}s", [Node("Slice", [source, *bounds], [f"{name}s"])]
    arguments = {f"{name}_{i}": np.array(values, np.int64) for i, values in enumerate(constants)}
    case.file.graph.constants |= arguments
    graph.nodes += [*nodes, Node(op, [source, *arguments], [name])]
    node.inputs[index] = name


def rewire(case: Case) -> None:
    node, random = case.node(), case.random
    names = node.inputs if random.random() < 0.85 else node.outputs
    index = random.randint(0, len(names))
    new = case.name() if names is node.inputs else random.choice(["", "extra", case.name()])
    names[index : index + random.choice((0, 1, 1, 1))] = [new] * random.choice((0, 1, 1, 1))


def change_operator(case: Case) -> None:
    node = case.node()
    kinds = [(name, kind) for name, kind in ops.registry().items() if not name.startswith("weebill.")]
    fitting = [(name, kind) for name, kind in kinds if kind.arity[0] <= len(node.inputs) <= (kind.arity[1] or 99)]
    node.op, kind = case.random.choice(fitting)
    node.attrs = {name: value for name, value in node.attrs.items() if name in kind.attributes}
    domain = node.op.rpartition(".")[0]
    case.file.opsets.setdefault(domain, 1)


def change_outputs(case: Case) -> None:
    outputs = case.graph().outputs
    outputs.insert(case.random.randint(0, len(outputs)), ValueInfo(case.name(), None, None))
    if case.random.random() < 0.3:
        outputs.pop()


def change_opset(case: Case) -> None:
    case.file.opsets[""] = case.random.randint(1, CURRENT + 1)


MUTATIONS: list[Callable[[Case], None]] = [
    *[change_attribute, change_constant, change_input, change_a_size_everywhere] * 4,
    *[swap_input_and_constant, insert_view] * 3,
    *[rewire, change_operator] * 2,
    override_a_constant,
    change_outputs,
    change_opset,
]


def damage_bytes(source: bytes, random: Random) -> bytes:
    """Changes fall mostly near the ends, where the nodes and the declarations are."""
    data = bytearray(source)
    for _ in range(random.choice((1, 1, 2, 5))):
        reach = min(len(data), random.choice((300, 2000, len(data))))
        at = random.choice((1, -1)) * random.randrange(reach) % len(data)
        new = random.choice(
            [random.randbytes(1), bytes([data[at] ^ 1 << random.randrange(8)]), b"\xff" * 9 + b"\1", b""]
        )
        data[at : at + random.choice((1, 1, 1, 1, 0, 9))] = new
    return bytes(data)
