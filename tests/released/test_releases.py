"""What was public in a release keeps working, and what it stored keeps loading. `write.py` makes a release's folder."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import weebill
from tests.released.program import packed_tables, surface, unpacked_tables
from tests.support import assert_close, kernels_of
from tools.fuzz.random_graphs import random_model
from weebill import pickles
from weebill.onnx.writer import model_bytes

HERE = Path(__file__).parent
MODELS = [path for path in sorted(HERE.glob("*/*.pickle")) if path.stem not in ("session", "layer")]
FORMS = (
    "Conv ConvTranspose IntegerConv IntegerConvTranspose IntegerMatMul Requantize DequantizeBits HardGate Attention "
)
FORMS += "Normalize FlatSoftmax FlatLogSoftmax "
LATER_FORMS = """
    PackActivations DynamicParameters Quantize Dequantize LookUp QuantizedAdd QuantizedMul QuantizedGlobalAveragePool
    RoundRows PackedMatMul PackedGather PackedWeights Rotary Reshape Transpose Forest NonMaxSuppression ListKept
"""


@pytest.fixture(params=sorted(path.parent.name for path in HERE.glob("*/surface.txt")))
def release(request):
    return HERE / request.param


@pytest.fixture
def stored(release):
    with np.load(release / "arrays.npz") as arrays:
        return dict(arrays)


def unpickled(release, name):
    if np.lib.NumpyVersion(np.__version__) < "1.26.1":
        pytest.skip("arrays that NumPy 2 has pickled need NumPy 1.26.1 or later")
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def test_public_names_keep_their_parameters_in_order(release):
    now = surface()
    for line in (release / "surface.txt").read_text().splitlines():
        name, _, words = line.partition(":")
        assert [word for word in now[name] if word in words.split()] == words.split(), name


def test_tables_keep_their_bytes_and_their_meaning(stored):
    for name, packed in packed_tables(stored["table"]).items():
        np.testing.assert_array_equal(packed, stored[name], name)
    for name, table in unpacked_tables(stored).items():
        assert_close(table, stored[name])


@pytest.mark.parametrize(("release", "name"), [(path.parent, path.stem) for path in MODELS])
def test_a_pickled_model_gives_what_it_gave(release, stored, name, isa):
    model = unpickled(release, name)
    for each in model, pickle.loads(pickle.dumps(model)), copy.copy(model):
        outputs = {f"{name} {key}": y for key, y in each.run({"x": stored["x"]}).items()}
        assert list(outputs) == [key for key in stored if key.startswith(f"{name} ")]
        for key, y in outputs.items():
            assert y.dtype == stored[key].dtype
            assert_close(y, stored[key], 1e-3 if name == "half" else 1e-4)


@pytest.mark.parametrize("name", ["convolutions", "transformer", "static"])
def test_a_pickled_model_still_runs_on_kernels(release, stored, name):
    assert "numpy" not in kernels_of(unpickled(release, name), {"x": stored["x"]})


def test_a_pickled_session_and_layer_give_what_they_gave(release, stored):
    session, layer = unpickled(release, "session"), unpickled(release, "layer")
    for _ in "as stored", "pickled again":
        assert_close(session.run(None, {"x": stored["x"]})[0], stored["session"], 1e-3)
        assert session.get_modelmeta().producer_name == "write"
        assert_close(layer(stored["x"]), stored["layer"])
        session, layer = pickle.loads(pickle.dumps((session, layer)))


@pytest.mark.parametrize(("name", "forms"), [("version1", "Cells DynamicGrid"), ("version2", LATER_FORMS)])
def test_the_pickles_of_an_old_format_hold_all_its_fused_forms(name, forms):
    held = b"".join(path.read_bytes() for path in (HERE / name).glob("*.pickle"))
    assert not [form for form in (FORMS + forms).split() if f"weebill.{form}".encode() + pickle.MEMOIZE not in held]


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_a_new_pickle_holds_only_standard_operators_and_gives_the_same(first):
    for seed in range(first, first + 30):
        file, feed, _ = random_model(seed)
        model = weebill.load(model_bytes(file))
        want, data = model.run(feed), pickle.dumps(model)
        assert set(re.findall(rb"weebill[.a-z]*", data)) == {b"weebill.model", b"weebill.pickles"}, seed
        for name, y in pickle.loads(data).run(feed).items():
            assert_close(y, want[name], 1e-4)


@pytest.mark.parametrize("name", ["half", "session", "layer"])
def test_a_later_format_is_refused_before_its_classes_are_looked_for(release, name, monkeypatch):
    thing = unpickled(release, name)
    with monkeypatch.context() as later:
        later.setattr(pickles, "VERSION", 99)
        data = pickle.dumps(thing).replace(b"numpy", b"later")
    with pytest.raises(weebill.UnsupportedError, match="format 99"):
        pickle.loads(data)


@pytest.mark.parametrize(("name", "layers"), [("static", 5), ("dynamic", 2)])
def test_quantized_layers_still_run_in_integers(release, name, layers):
    assert sum(node.op.startswith("weebill.Integer") for node in unpickled(release, name)._engine.nodes) == layers
