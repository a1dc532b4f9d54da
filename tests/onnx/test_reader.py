import hashlib
import os
import tracemalloc

import numpy as np
import pytest

import weebill
from tests.support import build, graph, need, node
from weebill import limits
from weebill.dtypes import is_4bit
from weebill.onnx import schema
from weebill.onnx.protobuf import encode
from weebill.onnx.reader import read_model
from weebill.onnx.source import Source

WEIGHTS = np.arange(6, dtype=np.float32)


def holding(*tensors, field="initializer"):
    """A model that has just these tensor messages."""
    return b"".join(
        encode(schema.MODEL, {"ir_version": 8, "graph": {field: tensors}, "opset_import": [{"version": 9}]})
    )


def external(location, name="w", **entries):
    pairs = [{"key": key, "value": str(value)} for key, value in {"location": location, **entries}.items()]
    return {"name": name, "dims": [6], "data_type": 1, "data_location": 1, "external_data": pairs}


def small_model(constants=None):
    return build([node("Transpose", "w", "y", perm=[0])], {}, "y", constants or {"w": WEIGHTS})


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"])
@pytest.mark.parametrize("size", [0, 5, 40_000])
def test_typed_and_raw_data_as_onnx_writes_them(rng, dtype, size):
    onnx = need("onnx")
    want = rng.integers(-(2**63), 2**63, size) >> rng.integers(0, 64, size)
    want = (want % 2 if dtype == "?" else want % 1000 - 500 if dtype[0] == "f" else want).astype(dtype)
    raw = onnx.numpy_helper.from_array(want, "raw")
    typed = onnx.helper.make_tensor("typed", raw.data_type, [size], want)
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [raw, typed]))
    for got in read_model(model.SerializeToString()).graph.constants.values():
        assert got.dtype == want.dtype and got.flags.carray
        np.testing.assert_array_equal(got, want)


def test_four_bit_tensors_are_unpacked_and_marked():
    tensors = [{"name": str(code), "dims": [3], "data_type": code, "raw_data": b"\x8f\x07"} for code in (21, 22)]
    constants = read_model(holding(*tensors)).graph.constants
    assert (constants["21"].tolist(), constants["22"].tolist()) == ([15, 8, 7], [-1, -8, 7])
    assert is_4bit(constants["22"][::-1].copy().dtype) and not is_4bit(np.dtype(np.int8))


def test_sparse_initializers():
    def sparse(indices, dims=(2, 2)):
        values = {"name": "w", "dims": [2], "data_type": 1, "raw_data": WEIGHTS[1:3].tobytes()}
        places = {"dims": np.shape(indices), "data_type": 7, "raw_data": np.int64(indices).tobytes()}
        message = {"values": values, "indices": places, "dims": dims}
        return read_model(holding(message, field="sparse_initializer")).graph.constants["w"].tolist()

    assert sparse([1, 2]) == sparse([[0, 1], [1, 0]]) == [[0, 1], [2, 0]]
    assert sparse([[], []], ()) == 2
    for indices in ([1, 4], [-1, 0], [[0, 2], [0, 0]], [1]):
        with pytest.raises(weebill.ModelError, match="do not fit"):
            sparse(indices)
    with pytest.raises(weebill.UnsupportedError, match="expand to more"):
        sparse([0, 1], (2**20, 2**20))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "got a Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>", "got an HTML"),
        (b"PK\x03\x04rest", "got a zip archive, such as a PyTorch checkpoint"),
        (b"\x80\x02\x8a\nl\xfc\x9cF", "got a pickle, such as a PyTorch checkpoint"),
        (b"\x1c\0\0\0TFL3\x14\0", "got a TFLite model: convert"),
        (b"\x14\0\0\0ORTM\0\0", r"own \.ort format: use the \.onnx"),
        (b'N*\0\0\0\0\0\0{"bn1.weight":', "got a safetensors checkpoint: export"),
        (b"Entry not found", "got 15 bytes that start b'Entry not found'"),
        (small_model()[:-20], "truncated or damaged"),
    ],
)
def test_what_is_not_a_model_is_named(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(weebill.ModelError, match=rf"m\.onnx: expected .*ONNX model.*{message}"):
        weebill.load(tmp_path / "m.onnx")


@pytest.mark.posix
def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("absent", "No such file"), ("", "directory"), ("pipe", "a pipe"), ("a\0b", "null")]:
        with pytest.raises(weebill.ModelError, match=message):
            weebill.load(f"{tmp_path}/{name}")
    with pytest.raises(weebill.InputError, match="got int"):
        weebill.load(3)


def test_every_truncation_is_refused_and_no_damage_escapes(rng):
    whole = small_model()
    for size in range(len(whole)):
        with pytest.raises(weebill.ModelError):
            weebill.load(whole[:size])
    refused = 0
    for _ in range(1500):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = rng.integers(256)
        try:
            weebill.load(damaged).run({})
        except weebill.WeebillError:
            refused += 1
    assert refused > 500


@pytest.mark.parametrize("dims", [[7], [-6], [-2, -3], [2**62, 2**62], [0, 2**62, 2**62]])
def test_sizes_must_match_the_data(dims):
    with pytest.raises(weebill.ModelError, match='tensor "w"'):
        read_model(holding({"name": "w", "dims": dims, "data_type": 1, "raw_data": WEIGHTS.tobytes()}))


@pytest.mark.parametrize(
    ("data", "message"), [(b"\x01\x80", "cut short"), (b"\x80" * 10 + b"\x01", "ten bytes"), (b"\x01\x02", "has 16")]
)
def test_packed_numbers_must_be_whole(data, message):
    with pytest.raises(weebill.ModelError, match=f'tensor "w".*{message}'):
        read_model(holding({"name": "w", "dims": [1], "data_type": 7, "int64_data": [data]}))


def test_limits(monkeypatch):
    inner = graph([], {}, "y")
    for _ in range(limits.NESTING + 8):
        inner = graph([node("If", "c", "y", then_branch=inner)], {}, "y")
    with pytest.raises(weebill.UnsupportedError, match="nested"):
        read_model(build(inner.nodes, {}, "y"))
    with pytest.raises(weebill.MemoryLimitError, match="memory_limit is 50"):
        read_model(small_model(), 50)
    monkeypatch.setattr(limits, "FIELDS", 1000)
    with pytest.raises(weebill.UnsupportedError, match="1,000 fields"):
        read_model(holding(*[{}] * 2000))


def test_the_peak_is_near_the_weights_and_the_source_is_let_go(tmp_path, rng):
    constants = {f"w{i}": rng.random(size, np.float32) for i, size in enumerate([500_000, 9000, 17] * 4)}
    path = tmp_path / "m.onnx"
    path.write_bytes(small_model(constants))
    tracemalloc.start()
    try:
        from_file = read_model(path)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * path.stat().st_size
    finally:
        tracemalloc.stop()
    data = bytearray(path.read_bytes())
    from_bytes = read_model(data)
    data.clear()
    path.write_bytes(b"")
    for name, want in constants.items():
        np.testing.assert_array_equal(from_file.graph.constants[name], want)
        np.testing.assert_array_equal(from_bytes.graph.constants[name], want)


@pytest.mark.parametrize(("size", "message"), [(100, "shrank"), (10**6, "changed")])
def test_a_file_that_changes_while_it_is_read(tmp_path, monkeypatch, size, message):
    path, read = tmp_path / "m.onnx", Source.read
    path.write_bytes(small_model({"w": np.zeros(100_000, np.float32)}))
    monkeypatch.setattr(Source, "read", lambda *arguments: (read(*arguments), os.truncate(path, size))[0])
    with pytest.raises(weebill.ModelError, match=message):
        read_model(path)


@pytest.mark.posix
def test_external_data_and_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "0"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    (blobs / "a").write_bytes(holding(external("m.data", offset=3, length=24)))
    (blobs / "b").write_bytes(b"pad" + WEIGHTS.tobytes())
    (snapshot / "m.onnx").symlink_to("../../blobs/a")
    (snapshot / "m.data").symlink_to("../../blobs/b")
    np.testing.assert_array_equal(read_model(snapshot / "m.onnx").graph.constants["w"], WEIGHTS)
    with pytest.raises(weebill.ModelError, match="from its path"):
        read_model((blobs / "a").read_bytes())


@pytest.mark.posix
@pytest.mark.parametrize("shared", [(), ("m.data",), ("m.onnx",), ("m.onnx", "m.data")])
def test_a_hugging_face_cache_whose_repositories_share_blobs(tmp_path, shared):
    repository = tmp_path / "models--some--model"
    folder = repository / "snapshots/0/onnx"
    for made in folder, repository / "blobs", tmp_path / "models--other--model/blobs":
        made.mkdir(parents=True)
    for name, content in ("m.onnx", holding(external("m.data"))), ("m.data", WEIGHTS.tobytes()):
        digest = hashlib.sha256(content).hexdigest()
        (repository / "blobs" / digest).write_bytes(content)
        (folder / name).symlink_to(f"../../../blobs/{digest}")
        if name in shared:
            publish = need("huggingface_hub.utils._shared_blobs").publish_blob_to_shared_store
            blob = repository / "blobs" / digest
            publish(blob_path=blob, xet_hash=digest, cache_dir=tmp_path, expected_size=len(content))
            assert blob.is_symlink()
    np.testing.assert_array_equal(read_model(folder / "m.onnx").graph.constants["w"], WEIGHTS)
    for outside in tmp_path / "token", tmp_path / "models--other--model/blobs/0":
        outside.write_bytes(WEIGHTS.tobytes())
        (repository / "blobs" / digest).unlink()
        (repository / "blobs" / digest).symlink_to(outside)
        with pytest.raises(weebill.ModelError, match="inside the model's folder"):
            read_model(folder / "m.onnx")


@pytest.mark.parametrize("producer", ["ORTModule", "TFL3 converter", '\0\0\0\0{"'])
def test_a_producer_that_looks_like_the_signature_of_another_format(producer):
    whole = b"".join(encode(schema.MODEL, {"ir_version": 8, "producer_name": producer})) + small_model()
    assert read_model(whole).producer == producer
    with pytest.raises(weebill.ModelError, match="truncated"):
        read_model(whole[:-20])


@pytest.mark.posix
def test_a_tree_of_links_with_data_in_a_subfolder(tmp_path):
    for folder in "real/data", "tree/data":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "real/m.onnx").write_bytes(holding(external("data/w")))
    (tmp_path / "real/data/w").write_bytes(WEIGHTS.tobytes())
    for name in "m.onnx", "data/w":
        (tmp_path / "tree" / name).symlink_to(tmp_path / "real" / name)
    np.testing.assert_array_equal(read_model(tmp_path / "tree/m.onnx").graph.constants["w"], WEIGHTS)
    (tmp_path / "real/data/w").rename(tmp_path / "outside")
    (tmp_path / "real/data/w").symlink_to(tmp_path / "outside")
    with pytest.raises(weebill.ModelError, match="inside the model's folder"):
        read_model(tmp_path / "tree/m.onnx")


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_message_that_comes_twice_is_merged(size):
    first, second = (holding({"name": name, "dims": [size], "data_type": 2, "raw_data": bytes(size)}) for name in "ab")
    file = read_model(first + second + b"".join(encode(schema.MODEL, {"graph": {"doc_string": "last"}})))
    assert (list(file.graph.constants), file.graph_doc) == (["a", "b"], "last")


@pytest.mark.parametrize("imports", [[("", 13), ("", 11)], [("", 11), ("", 13)], [("ai.onnx", 13), ("", 11)]])
def test_the_higher_of_two_imports_counts(imports):
    more = encode(schema.MODEL, {"opset_import": [{"domain": name, "version": number} for name, number in imports]})
    assert read_model(holding() + b"".join(more)).opsets == {"": 13}


@pytest.mark.posix
def test_external_data_is_checked(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (tmp_path / "outside", folder / "inside"):
        path.write_bytes(WEIGHTS.tobytes() + bytes(4))
    (folder / "link").symlink_to(tmp_path / "outside")
    for tensors, message in [
        ([external("../outside")], "inside the model's folder"),
        ([external(tmp_path / "outside")], "inside the model's folder"),
        ([external("link")], "inside the model's folder"),
        ([external("absent")], "No such file"),
        ([external("inside", offset=5)], "the file has 28"),
        ([external("inside", offset=-1)], "the file has 28"),
        ([external("inside", offset="x")], "invalid"),
        ([external("inside", length="9" * 5000)], "invalid"),
        ([external("in\0side")], "null"),
        ([external("inside", length=20)], "needs 24 bytes"),
        ([external("inside", str(i), offset=i) for i in range(5)], "overlap"),
    ]:
        (folder / "m.onnx").write_bytes(holding(*tensors))
        with pytest.raises(weebill.ModelError, match=message):
            read_model(folder / "m.onnx")
