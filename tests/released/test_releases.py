"""What was public in a release keeps working, and what it stored keeps loading. `write.py` makes a release's folder."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import weebill
from tests.released.program import packed_tables, surface, unpacked_tables
from tests.support import assert_close, kernels_of
from weebill import pickles

HERE = Path(__file__).parent
MODELS = ["convolutions", "transformer", "static", "dynamic", "half"]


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


@pytest.mark.parametrize("name", MODELS)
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


def test_the_pickles_of_version_1_hold_all_its_fused_forms():
    held = b"".join((HERE / "version1" / f"{name}.pickle").read_bytes() for name in MODELS)
    forms = "Conv ConvTranspose IntegerConv IntegerConvTranspose Cells IntegerMatMul Requantize DynamicGrid"
    for form in f"{forms} DequantizeBits HardGate Attention Normalize FlatSoftmax FlatLogSoftmax".split():
        assert f"weebill.{form}".encode() + pickle.MEMOIZE in held, form


@pytest.mark.parametrize("name", ["half", "session", "layer"])
def test_a_later_format_is_refused_before_its_classes_are_looked_for(release, name, monkeypatch):
    thing = unpickled(release, name)
    with monkeypatch.context() as later:
        later.setattr(pickles, "VERSION", 99)
        data = pickle.dumps(thing).replace(b"weebill.graph", b"weebill.later")
    with pytest.raises(weebill.UnsupportedError, match="format 99"):
        pickle.loads(data)


@pytest.mark.parametrize(("name", "layers"), [("static", 5), ("dynamic", 2)])
def test_the_quantized_layers_of_version_1_still_run_in_integers(name, layers):
    assert (
        sum(node.op.startswith("weebill.Integer") for node in unpickled(HERE / "version1", name)._engine.nodes)
        == layers
    )
