"""What tests share: building small models, and comparing results. It needs only NumPy and pytest."""

import ctypes
import importlib
import mmap
import os
import sys

import numpy as np
import pytest

import weebill
from weebill.graph import Graph, Node, ValueInfo
from weebill.onnx.file import ModelFile
from weebill.onnx.reader import read_model
from weebill.onnx.writer import model_bytes
from weebill.system import platform

OPSET = 21


def need(module):
    """Import a peer or another optional package. Without it the test is skipped, but never in CI."""
    try:
        imported = importlib.import_module(module)
    except ImportError:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{module} is not installed", allow_module_level=True)
    if module == "torch":
        imported.set_num_threads(1)  # Its workers spin, which makes small calls very slow on a busy machine.
    return imported


def node(op, inputs, outputs, **attrs):
    """A node whose inputs and outputs are lists, or names with spaces between them."""
    inputs, outputs = (names.split() if isinstance(names, str) else list(names) for names in (inputs, outputs))
    return Node(op, inputs, outputs, {k: tuple(v) if isinstance(v, list) else v for k, v in attrs.items()})


def graph(nodes, inputs, outputs, constants=None):
    """`inputs` maps names to example arrays, which give type and rank; or to (dtype, shape), for a fixed shape."""
    infos = [
        ValueInfo(name, np.dtype(x[0]), x[1]) if isinstance(x, tuple) else ValueInfo(name, x.dtype, (None,) * x.ndim)
        for name, x in inputs.items()
    ]
    outputs = [ValueInfo(name, None, None) for name in (outputs.split() if isinstance(outputs, str) else outputs)]
    return Graph(list(nodes), infos, outputs, {name: np.asarray(x) for name, x in (constants or {}).items()})


def build(nodes, inputs, outputs, constants=None, opset=OPSET):
    """The bytes of a model. The arguments are `graph`'s."""
    domains = {n.op.rpartition(".")[0]: 1 for n in nodes}
    return model_bytes(ModelFile(graph(nodes, inputs, outputs, constants), domains | {"": opset}))


def typed(source):
    """The model with its outputs declared as float32, as exporters write them. `build` leaves their types open."""
    file = read_model(source)
    file.graph.outputs[:] = [ValueInfo(info.name, np.dtype(np.float32), None) for info in file.graph.outputs]
    return model_bytes(file)


def one_node(op, *inputs, constant=(), outputs=1, opset=OPSET, **attrs):
    """A model of one node, and its feed. None omits an input; those at the positions in `constant` are weights."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    constants = {names[i]: arrays.pop(names[i]) for i in constant if i < len(names) and names[i]}
    results = [f"y{i}" for i in range(outputs)]
    return build([node(op, names, results, **attrs)], arrays, results, constants, opset), arrays


def run_op(op, *inputs, threads=2, **options):
    """Run one node, with `one_node`'s arguments, and return its output, or a list of them."""
    model, feed = one_node(op, *inputs, **options)
    results = run(model, feed, threads=threads)
    return results[0] if len(results) == 1 else results


def run(model, feed, **settings):
    """Load and run, with each input just before a page that cannot be read. Returns the list of outputs."""
    loaded = weebill.load(model, **settings)
    results = loaded.run({name: guarded(x) for name, x in feed.items()})
    for name, dtype, _ in loaded.outputs:  # `build` declares no types, so these come from `Operator.output_types`.
        assert dtype is None or getattr(results[name], "dtype", dtype) == dtype, f"{name} was to be {dtype}"
    return list(results.values())


def run_peer(model, feed):
    """The outputs of ONNX Runtime."""
    ort = need("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return ort.InferenceSession(model, options).run(None, feed)


def kernels_of(model, feed):
    """The name of the kernel of each step of a run, "numpy" for a step without one."""
    model = model if isinstance(model, weebill.Model) else weebill.load(model)
    return [step.kernel for step in model._engine.profile(feed)]


def normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def assert_close(got, want, tolerance=1e-5):
    """Same shape, and no difference above `tolerance` times the largest finite value that is wanted."""
    want = np.asarray(want)
    assert got.shape == want.shape
    largest = np.abs(want[np.isfinite(want)].astype(np.float64)).max(initial=0)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest)


def guarded(array):
    """A dense copy that ends where its mapping does, so that any access past it crashes."""
    array = np.asarray(array)
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = platform.anonymous_mapping(size + mmap.PAGESIZE)
    page = ctypes.c_void_p(np.frombuffer(memory, np.uint8).ctypes.data + size), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        page_noaccess = 1
        assert ctypes.windll.kernel32.VirtualProtect(*page, page_noaccess, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.pythonapi.mprotect(*page, 0) == 0
    copy = np.ndarray(array.shape, array.dtype, memory, size - array.nbytes)
    copy[...] = array
    return copy
