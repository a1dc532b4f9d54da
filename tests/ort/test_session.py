import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from threading import Barrier

import numpy as np
import pytest

import weebill
from tests.support import build, need, node, one_node
from weebill import ops, ort
from weebill.graph import Graph, ValueInfo
from weebill.onnx.file import ModelFile
from weebill.onnx.writer import model_bytes

SHAPE = ("batch", None, 2)
INPUTS = [ValueInfo("x", np.dtype("f4"), SHAPE), ValueInfo("n", np.dtype("i8"), ())]
OUTPUTS = [ValueInfo("y", np.dtype("f4"), SHAPE), ValueInfo("m", np.dtype("f8"), ())]
GRAPH = Graph([node("Neg", "x", "y"), node("Cast", "n", "m", to=11)], INPUTS, OUTPUTS, metadata={"letters": "a\nb"})
MODEL = model_bytes(ModelFile(GRAPH, {"": 17}, producer="tests", domain="d", version=3, doc="about", graph_name="g"))
FEED = {"x": [[[1, 2]]], "n": np.array(5, np.int64)}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    return tmp_path / "model.onnx"


def test_sources(runtime, path):
    for source, recorded in [(path, str(path)), (str(path), str(path)), (MODEL, None)]:
        session = runtime.InferenceSession(source)
        assert session._model_path == recorded
        assert session.run(["m"], FEED) == [5]
    with pytest.raises(TypeError):
        runtime.InferenceSession(3)


def test_run(runtime):
    session = runtime.InferenceSession(MODEL)
    for names in (None, [], ("y", "m")):
        y, m = session.run(names, FEED, runtime.RunOptions())
        assert (y.dtype, y.tolist(), m.dtype, m.shape) == (np.float32, [[[-1, -2]]], np.float64, ())
    assert [a.ndim for a in session.run(output_names=["m", "y"], input_feed=FEED, run_options=None)] == [0, 3]


def test_a_scalar_may_come_as_a_list_of_one(runtime):
    session = runtime.InferenceSession(MODEL)
    for n in [5], np.array([5], np.int64):
        assert session.run(["m"], FEED | {"n": n})[0].item() == 5


def test_descriptions(runtime, path):
    session = runtime.InferenceSession(path)
    assert [(a.name, a.type, a.shape) for a in session.get_inputs() + session.get_outputs()] == [
        ("x", "tensor(float)", ["batch", None, 2]),
        ("n", "tensor(int64)", []),
        ("y", "tensor(float)", ["batch", None, 2]),
        ("m", "tensor(double)", []),
    ]
    meta = session.get_modelmeta()
    assert meta.custom_metadata_map == {"letters": "a\nb"}
    assert (meta.producer_name, meta.domain, meta.version, meta.description) == ("tests", "d", 3, "about")
    assert (meta.graph_name, meta.graph_description) == ("g", "")


def test_members_that_apps_use_in_passing(runtime):
    session = runtime.InferenceSession(MODEL, providers=["CPUExecutionProvider"])
    assert len(set(session.get_inputs())) == 2
    assert (session.end_profiling(), session._providers) == ("", ["CPUExecutionProvider"])
    assert runtime.get_version_string() == runtime.__version__
    assert str(runtime.ExecutionMode.ORT_PARALLEL) == "ExecutionMode.ORT_PARALLEL"
    assert runtime.capi.onnxruntime_inference_collection.InferenceSession is runtime.InferenceSession


def test_every_error_class_of_onnx_runtime_is_there():
    theirs = vars(need("onnxruntime").capi.onnxruntime_pybind11_state)
    names = {name for name, kind in theirs.items() if isinstance(kind, type) and issubclass(kind, Exception)}
    assert "Fail" in names
    assert names <= vars(ort.capi.onnxruntime_pybind11_state).keys()


def test_providers(runtime):
    cpu = "CPUExecutionProvider"
    assert cpu in runtime.get_available_providers()
    assert runtime.get_device() == "CPU"
    for settings in [
        {"providers": None},
        {"providers": [(cpu, {"arena_extend_strategy": "kSameAsRequested"})]},
        {"providers": [cpu], "provider_options": [{}]},
    ]:
        session = runtime.InferenceSession(MODEL, **settings)
        session.set_providers([cpu])
        assert (session.get_providers(), session.get_provider_options()) == ([cpu], {cpu: {}})
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        assert runtime.InferenceSession(MODEL, providers=["CUDAExecutionProvider", cpu]).get_providers() == [cpu]


def test_options(runtime):
    options = runtime.SessionOptions()
    assert (options.intra_op_num_threads, options.inter_op_num_threads) == (0, 0)
    assert options.graph_optimization_level == runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    options.execution_mode = runtime.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    kept = runtime.InferenceSession(MODEL, sess_options=options).get_session_options()
    assert (kept.intra_op_num_threads, kept.get_session_config_entry("session.intra_op.allow_spinning")) == (1, "0")
    assert runtime.SessionOptions().intra_op_num_threads == 0
    runtime.set_default_logger_severity(3)
    runtime.disable_telemetry_events()


def test_errors(runtime, tmp_path):
    errors = runtime.capi.onnxruntime_pybind11_state
    with pytest.raises(errors.NoSuchFile):
        runtime.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        runtime.InferenceSession(b"<html>not a model</html>")
    session = runtime.InferenceSession(MODEL)
    for names, wrong in [
        (["z"], {}),
        (None, {"x": np.zeros(2, "f4")}),
        (None, {"n": np.array(1.5)}),
        (None, {"z": [1]}),
    ]:
        with pytest.raises(errors.InvalidArgument):
            session.run(names, FEED | {name: np.asarray(x) for name, x in wrong.items()})
    with pytest.raises(ValueError, match="n"):
        session.run(None, {"x": FEED["x"]})
    stop = runtime.RunOptions()
    stop.terminate = True
    with pytest.raises(errors.Fail):
        session.run(None, FEED, stop)


def test_an_unsupported_model():
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.NotImplemented, match="Frobnicate") as caught:
        ort.InferenceSession(build([node("Frobnicate", "x", "y")], {"x": ("f4", (1,))}, "y"))
    assert isinstance(caught.value, weebill.UnsupportedError)


class Named(ort.InferenceSession):
    def __init__(self, source, name):
        super().__init__(source, ort.SessionOptions())
        self._model = name


class Reloading(ort.InferenceSession):
    """How apps make ONNX Runtime's sessions picklable."""

    def __getstate__(self):
        return self._model_path

    def __setstate__(self, path):
        self.__init__(path)


def test_subclasses_pickle(path):
    named, reloading = pickle.loads(pickle.dumps([Named(path, "mine"), Reloading(path)]))
    assert named._model == "mine"
    assert named.run(["m"], FEED) == reloading.run(["m"], FEED) == [5]


def test_install(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = {name: module for name, module in sys.modules.items() if name.startswith("onnxruntime")}
    try:
        weebill.ort.install()
        import onnxruntime
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail

        assert InferenceSession is ort.InferenceSession
        assert onnxruntime is ort
        assert Fail is ort.capi.onnxruntime_pybind11_state.Fail
    finally:
        for name in [name for name in sys.modules if name.startswith("onnxruntime")]:
            del sys.modules[name]
        sys.modules.update(before)


@pytest.mark.parametrize(
    ("op", "inputs", "name"),
    [
        ("Add", [np.ones(2, "f"), np.ones(3, "f")], "Fail"),
        ("Reshape", [np.ones(2, "f"), np.int64([3])], "Fail"),
        ("Gather", [np.ones(2, "f"), np.int64([3])], "InvalidArgument"),
        ("Frobnicate", [np.ones(2, "f")], "InvalidGraph"),
        ("com.example.Frobnicate", [np.ones(2, "f")], "Fail"),
    ],
)
def test_a_node_fails_with_the_class_that_onnx_runtime_raises(runtime, op, inputs, name):
    source, feed = one_node(op, *inputs)
    with pytest.raises(getattr(runtime.capi.onnxruntime_pybind11_state, name)) as caught:
        runtime.InferenceSession(source).run(None, feed)
    assert runtime is not ort or isinstance(caught.value, (weebill.InputError, weebill.UnsupportedError)["Frob" in op])


def test_faulty_provider_options_are_passed_over(runtime):
    for options in [{}, {}], {"device_id": 0}, [3]:
        session = runtime.InferenceSession(MODEL, providers=["CPUExecutionProvider"], provider_options=options)
        assert session._provider_options == {"CPUExecutionProvider": {}}


def test_metadata_outlives_the_file(runtime, path):
    session = runtime.InferenceSession(path)
    path.unlink()
    assert (session.get_modelmeta().producer_name, session._model_meta.graph_name) == ("tests", "g")


def test_output_shapes_are_inferred_from_fixed_inputs(runtime):
    options = runtime.SessionOptions()
    options.add_free_dimension_override_by_name("rows", 4)
    for shape in (4, 3), ("rows", 3):
        x, y = ValueInfo("x", np.dtype("f4"), shape), ValueInfo("y", np.dtype("f4"), ("a", None))
        source = model_bytes(ModelFile(Graph([node("Concat", "x x", "y", axis=1)], [x], [y]), {"": 17}))
        session = runtime.InferenceSession(source, options)
        assert [arg.shape for arg in session.get_inputs() + session.get_outputs()] == [[4, 3], [4, 6]]


def test_shapes_are_inferred_up_to_one_that_depends_on_data(runtime):
    nodes = [node("Concat", "x x", "y", axis=1), node("NonZero", "y", "places")]
    x, y = ValueInfo("x", np.dtype("f4"), (4, 3)), ValueInfo("y", np.dtype("f4"), ("a", "b"))
    outputs = [ValueInfo("places", np.dtype("i8"), (2, "count")), y]
    session = runtime.InferenceSession(model_bytes(ModelFile(Graph(nodes, [x], outputs), {"": 17})))
    assert [arg.shape for arg in session.get_outputs()] == [[2, "count"], [4, 6]]


def test_the_count_of_kept_boxes_stays_free(runtime):
    inputs = [ValueInfo("boxes", np.dtype("f4"), (1, 9, 4)), ValueInfo("scores", np.dtype("f4"), (1, 1, 9))]
    nodes = [node("NonMaxSuppression", "boxes scores most", "y")]
    graph = Graph(nodes, inputs, [ValueInfo("y", np.dtype("i8"), ("count", 3))], {"most": np.array([5])})
    (y,) = runtime.InferenceSession(model_bytes(ModelFile(graph, {"": 17}))).get_outputs()
    assert (y.type, y.shape) == ("tensor(int64)", ["count", 3])


def test_asking_for_a_profile_gets_a_warning():
    options = ort.SessionOptions()
    options.enable_profiling = True
    with pytest.warns(UserWarning, match="weebill profile"):
        assert ort.InferenceSession(MODEL, options).end_profiling() == ""


def test_bytes_with_external_data_and_the_saved_model(runtime, tmp_path):
    onnx, x, weights = need("onnx"), np.ones((1, 40), "f"), np.arange(1600, dtype="f").reshape(40, 40)
    model = onnx.load_from_string(build([node("MatMul", "x w", "y")], {"x": x}, "y", {"w": weights}))
    onnx.save(model, tmp_path / "split.onnx", save_as_external_data=True, location="weights")
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    for session in (
        runtime.InferenceSession((tmp_path / "split.onnx").read_bytes(), options),
        need("onnxruntime").InferenceSession(tmp_path / "saved.onnx"),
    ):
        assert np.array_equal(session.run(None, {"x": x})[0], x @ weights)


def test_the_saved_model_is_the_one_that_came(path):
    for source in path, MODEL:
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(saved := path.with_name("saved.onnx"))
        ort.InferenceSession(source, options)
        assert saved.read_bytes() == MODEL
        saved.unlink()


def test_set_seed(monkeypatch):
    monkeypatch.setattr("weebill.ops.random.default_seed", None)
    source = build([node("RandomUniform", "", name, shape=[4]) for name in "ab"], {}, "a b")
    draws = []
    for seed in 1, 1, 2:
        ort.set_seed(seed)
        draws.append(np.stack(ort.InferenceSession(source).run(None, {})).tolist())
    assert draws[0] == draws[1] != draws[2]
    assert draws[0][0] != draws[0][1]


def test_run_async(runtime):
    options, answers = runtime.SessionOptions(), Queue()
    options.intra_op_num_threads = 2
    session, feed = runtime.InferenceSession(MODEL, options), FEED | {"x": np.ones((1, 1, 2), "f")}
    session.run_async(["m"], feed, lambda *answer: answers.put(answer), "mine")
    assert answers.get(timeout=60) == ([5], "mine", "")
    session.run_async(["z"], feed, lambda *answer: answers.put(answer), None)
    results, _, error = answers.get(timeout=60)
    assert results == [] and "z" in error


def test_calls_run_at_once_on_a_bounded_number_of_streams(monkeypatch):
    monkeypatch.setenv("WEEBILL_THREADS", "2")
    monkeypatch.setattr(ops, "CUSTOM", custom := {})
    monkeypatch.setattr("weebill.ops.custom.CUSTOM", custom)
    meeting, inside, counts = Barrier(4, timeout=60), [], []

    @weebill.register_op("Meet", domain="test")
    def meet(x):
        inside.append(None)
        counts.append(len(inside))
        if x < 0:
            meeting.wait()
        else:
            time.sleep(0.002)
        inside.pop()
        return 2 * x

    session = ort.InferenceSession(build([node("test.Meet", "x", "y")], {"x": ("f4", ())}, "y"))
    with ThreadPoolExecutor(12) as threads:
        for values in range(-4, 0), range(60):
            results = threads.map(lambda x: session.run(None, {"x": x})[0], values)
            assert list(results) == [2 * x for x in values]
    assert max(counts) == 4


def test_a_classifier_with_labels_that_are_strings(runtime):
    tabular = need("tools.models.tabular")
    x, y = np.float32([[0], [1], [2], [3]]), ["low", "low", "high", "high"]
    session = runtime.InferenceSession(tabular.export(need("sklearn.tree").DecisionTreeClassifier(), x, y))
    assert [arg.type for arg in session.get_outputs()] == ["tensor(string)", "seq(map(string,tensor(float)))"]
    labels, maps = session.run(None, {session.get_inputs()[0].name: x[1:3]})
    assert (labels.tolist(), maps[0]) == (["low", "high"], {"high": 0, "low": 1})


def test_a_memory_limit_from_the_environment(monkeypatch):
    large = FEED | {"x": np.zeros((1000, 200, 2), np.float32)}
    monkeypatch.setenv("WEEBILL_MEMORY_LIMIT", "1.5 MB")
    session = ort.InferenceSession(MODEL)
    with pytest.raises(MemoryError, match="memory_limit is 1500000") as caught:
        session.run(None, large)
    assert isinstance(caught.value, ort.errors.Fail)
    assert session.run(["y"], FEED)[0].tolist() == [[[-1, -2]]]
    weebill.load(MODEL, memory_limit=10**7).run(large)
    monkeypatch.setenv("WEEBILL_MEMORY_LIMIT", "lots")
    with pytest.raises(ort.errors.InvalidArgument, match=r"WEEBILL_MEMORY_LIMIT must be bytes.*'lots'"):
        ort.InferenceSession(MODEL)
