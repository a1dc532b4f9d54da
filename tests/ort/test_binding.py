import numpy as np
import pytest

from tests.support import assert_close, build, decoders, need, node, normal
from weebill import ort

MODEL = build([node("Neg", "x", "y"), node("Concat", "x x", "z", axis=0)], {"x": np.ones((1, 1), "f")}, "y z")


def test_a_value_shares_its_array(runtime, rng):
    x = normal(rng, 3, 2)
    value = runtime.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type(), value.device_name()) == (
        [3, 2],
        "tensor(float)",
        1,
        "cpu",
    )
    assert (value.data_ptr(), value.tensor_size_in_bytes(), value.is_tensor()) == (x.ctypes.data, 24, True)
    value.update_inplace(np.ones((3, 2), "f"))
    assert x.sum() == np.asarray(value).sum() == np.from_dlpack(value).sum() == 6
    with pytest.raises(RuntimeError):
        value.update_inplace(np.ones(2, "f"))
    with pytest.raises(RuntimeError):
        runtime.OrtValue.ortvalue_from_numpy(x, "cuda")
    for kind in np.int64, 7:
        assert runtime.OrtValue.ortvalue_from_shape_and_type([2, 0], kind).data_type() == "tensor(int64)"


def test_values_as_inputs_and_outputs(runtime, rng):
    session, x = runtime.InferenceSession(MODEL), normal(rng, 3, 2)
    feed = {"x": runtime.OrtValue.ortvalue_from_numpy(x)}
    assert np.array_equal(session.run(["y"], feed)[0], -x)
    assert np.array_equal(session.run_with_ort_values(["y"], feed)[0].numpy(), -x)


def test_bound_buffers_are_read_and_written_in_place(runtime, rng):
    session, x, y = runtime.InferenceSession(MODEL), normal(rng, 3, 2), np.zeros((3, 2), "f")
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        z, copy = binding.copy_outputs_to_cpu()
        assert np.array_equal(y, -x) and np.array_equal(copy, y) and np.array_equal(z, np.vstack([x, x]))
        assert binding.get_outputs()[1].data_ptr() == y.ctypes.data != copy.ctypes.data


def test_an_output_may_be_bound_to_an_input_or_to_a_tensor_of_pytorch(runtime):
    session, x = runtime.InferenceSession(MODEL), need("torch").ones(3, 2)
    binding, value = session.io_binding(), runtime.OrtValue.from_dlpack(x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for sign in -1, 1:
        session.run_with_iobinding(binding)
        assert x.sum() == 6 * sign


@pytest.mark.parametrize("fault", ["no input", "no output", "input's name", "output's name", "shape", "type"])
def test_a_faulty_binding(runtime, fault):
    session, y = runtime.InferenceSession(MODEL), np.zeros((3, 2 + (fault == "shape")), "f")
    binding = session.io_binding()
    with pytest.raises(RuntimeError):
        if fault != "no input":
            binding.bind_cpu_input(
                "q" if fault == "input's name" else "x", np.ones((3, 2), "i" if fault == "type" else "f")
            )
        if fault != "no output":
            binding.bind_ortvalue_output(
                "q" if fault == "output's name" else "y", runtime.OrtValue.ortvalue_from_numpy(y)
            )
        session.run_with_iobinding(binding)
    assert not y.any()


def test_a_value_that_the_binding_has_made_is_updated_by_later_runs(runtime, rng):
    session, x = runtime.InferenceSession(MODEL), normal(rng, 3, 2)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    kept = binding.get_outputs()[0]
    address = kept.data_ptr()
    binding.bind_cpu_input("x", x + 1)
    session.run_with_iobinding(binding)
    assert np.array_equal(kept.numpy(), -(x + 1)) and kept.data_ptr() == address
    binding.bind_output("y")  # which lets go of the value
    binding.bind_cpu_input("x", x)
    session.run_with_iobinding(binding)
    assert np.array_equal(kept.numpy(), -(x + 1)) and np.array_equal(binding.get_outputs()[0].numpy(), -x)


def test_such_a_value_follows_a_change_of_shape(rng):
    """ONNX Runtime refuses that run."""
    session = ort.InferenceSession(MODEL)
    binding = session.io_binding()
    binding.bind_output("z")
    kept = binding.get_outputs()[0]
    for rows in 3, 5, 5, 1:
        binding.bind_cpu_input("x", x := normal(rng, rows, 2))
        session.run_with_iobinding(binding)
        assert np.array_equal(kept.numpy(), np.vstack([x, x]))


def test_numbers_may_come_as_a_list_of_strings(runtime):
    assert runtime.InferenceSession(MODEL).run(["y"], {"x": [["1.5", "2"]]})[0].tolist() == [[-1.5, -2]]


def test_one_buffer_for_past_and_present(runtime, rng):
    source = decoders.llama(genai=True)
    session, plain = runtime.InferenceSession(source), ort.InferenceSession(source)
    binding, names = session.io_binding(), [x.name for x in session.get_inputs()[2:]]
    buffers, pasts = np.full((4, 1, 3, 64, 64), 7, "f"), np.zeros((4, 1, 3, 0, 64), "f")
    binding.bind_output("logits")
    for name, buffer in zip(names, buffers, strict=True):
        value = runtime.OrtValue.ortvalue_from_numpy(buffer)
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)
    for total in range(5, 12):
        feed = {
            "input_ids": rng.integers(0, 100, (1, 5 if total == 5 else 1)),
            "attention_mask": np.ones((1, total), int),
        }
        for name, x in feed.items():
            binding.bind_cpu_input(name, x)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        logits, *pasts = plain.run(None, feed | dict(zip(names, pasts, strict=True)))
        assert_close(binding.get_outputs()[0].numpy(), logits, 1e-4)
    assert_close(buffers[..., :total, :], np.array(pasts), 1e-4)
    assert (buffers[..., total:, :] == 7).all(), "a run was to touch only the tokens that the cache holds"


def test_one_buffer_for_a_cache_that_outgrows_it():
    inputs = {"x": np.ones(1, "f"), "past": np.ones(1, "f")}
    session = ort.InferenceSession(build([node("Concat", "past x", "present", axis=0)], inputs, "present"))
    binding, value = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(np.arange(3, dtype="f"))
    binding.bind_cpu_input("x", inputs["x"])
    binding.bind_ortvalue_input("past", value)
    binding.bind_ortvalue_output("present", value)
    with pytest.raises(RuntimeError, match="has shape 4, but its buffer has 3"):
        session.run_with_iobinding(binding)
    assert value.numpy().tolist() == [0, 1, 2]
