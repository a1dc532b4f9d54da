"""Every name of the installed ONNX Runtime is provided, or left out with a reason."""

import pkgutil
from importlib import import_module
from types import ModuleType

import pytest

from tests.support import need
from tests.support.processes import python
from tools.models.catalog import DETECTOR
from weebill import ort
from weebill.ort.importing import MODULES
from weebill.ort.left_out import REASONS
from weebill.ort.transformers.io_binding_helper import TypeHelper

theirs = need("onnxruntime")

# Private names that serve only ONNX Runtime's own code: its search for CUDA, its compiled session, and graph capture.
INTERNAL = """
    _extract_cuda_major_version _get_cuda_plugin_ep_library_path _get_cufft_version _get_nvidia_dll_paths
    _get_package_root _get_package_version _register_bundled_cuda_plugin_ep import_capi_exception _pybind11_conduit_v1_
    _bind_session _captured_graph_bindings _check_session_can_be_recreated _create_inference_session
    _from_initialized_c_session _from_model_package _input_epdevices _input_meminfos _output_meminfos _reset_session
    _register_ep_custom_ops _release_captured_graphs _validate_graph_capture_run_api _validate_input
    _validate_ortvalue_ownership _capture_signature _reject_if_pinned _validate_capture_bindings _is_webgpu_buffer
    _get_c_device _DEFAULT_WEBGPU_CONTEXT_ID _GPU_GRAPH_ID_RUN_CONFIG_KEY _GRAPH_ANNOTATION_SKIP _graph_annotation_id
    _has_foreign_webgpu_context _is_ortvalue_session_compatible _model_package_component_create_session
    _session_webgpu_context_id _validate_ortvalue_session_compatibility
""".split()  # noqa: SIM905


def own_names(thing):
    """Without what a module has merely imported from outside ONNX Runtime."""
    for name in dir(thing):
        value = getattr(thing, name)
        imported = isinstance(value, ModuleType) or not str(getattr(value, "__module__", "onnxruntime")).startswith(
            "onnxruntime"
        )
        if not name.startswith("__") and not (isinstance(thing, ModuleType) and imported):
            yield name


def things(runtime):
    session, capi = runtime.InferenceSession(DETECTOR), runtime.capi
    described = session.get_inputs()[0], session.get_modelmeta(), runtime.get_ep_devices()[0].device
    classes = runtime.IOBinding, runtime.OrtValue, runtime.OrtDevice, runtime.SessionOptions, runtime.RunOptions
    return runtime, capi._pybind_state, capi.onnxruntime_inference_collection, session, *described, *classes


def test_each_name_is_provided_or_left_out():
    missing, provided = set(), set()
    for real, ours in zip(things(theirs), things(ort), strict=True):
        for name in own_names(real):
            (provided if hasattr(ours, name) else missing).add(name)
    assert not missing - set(REASONS) - set(INTERNAL)
    assert set(INTERNAL) <= missing
    assert len(provided) > 150 and not provided & set(REASONS)


def test_each_module_is_provided_or_left_out():
    names = {module.name for module in pkgutil.iter_modules(theirs.__path__)}
    names |= {
        f"capi.{module.name}" for module in pkgutil.iter_modules(theirs.capi.__path__) if "libonnx" not in module.name
    }
    assert "quantization" in names
    assert not names - set(MODULES) - set(REASONS)


def test_what_is_left_out_says_so():
    with pytest.raises(AttributeError, match=r"leaves out SessionOptions.register_custom_ops_library.*register_op"):
        ort.SessionOptions().register_custom_ops_library("ops.so")
    code = """
        import importlib.util, weebill.ort
        weebill.ort.install()
        lines = "import onnxruntime.quantization", "from onnxruntime import SparseTensor"
        for line in *lines, "from onnxruntime.transformers import optimizer":
            try:
                exec(line)
            except ImportError as error:
                print(error)
        assert importlib.util.find_spec("onnxruntime.training") is None
        for inner in weebill.ort.importing.MODULES:
            assert importlib.import_module(f"onnxruntime.{inner}").__name__.startswith("weebill.")
    """
    quantization, sparse, optimizer = python(code).splitlines()
    assert "weebill quantize" in quantization and "dense array" in sparse and "without Weebill" in optimizer


def test_the_type_helper_agrees():
    need("torch")
    real = import_module("onnxruntime.transformers.io_binding_helper").TypeHelper
    assert {name for name in dir(real) if name[0] != "_"} <= set(dir(TypeHelper))
    for name in ["float", "float16", "int64", "int32", "uint8", "bool"]:
        for method in "ort_type_to_numpy_type", "ort_type_to_torch_type", "ort_type_to_onnx_type":
            assert getattr(TypeHelper, method)(f"tensor({name})") == getattr(real, method)(f"tensor({name})")
        kind = real.ort_type_to_torch_type(f"tensor({name})")
        assert TypeHelper.torch_type_to_numpy_type(kind) == real.torch_type_to_numpy_type(kind)
    for method in "get_io_numpy_type_map", "get_io_onnx_type_map", "get_io_torch_type_map":
        assert getattr(TypeHelper, method)(ort.InferenceSession(DETECTOR)) == getattr(real, method)(
            theirs.InferenceSession(DETECTOR)
        )
