"""The names of ONNX Runtime that the stand-in leaves out on purpose, each with the reason and what to do."""

from typing import TYPE_CHECKING, NoReturn

from ..errors import UnsupportedError

_GROUPS = {
    "Weebill runs on the CPU only: use CPUExecutionProvider": """
        OrtDeviceMemoryType OrtDeviceVendorId OrtEpAssignedNode OrtEpAssignedSubgraph
        OrtExecutionProviderDevicePolicy OrtMemoryInfoDeviceType OrtSyncStream OrtDeviceEpIncompatibilityReason
        register_execution_provider_library unregister_execution_provider_library get_registered_ep_kernel_defs
        get_hardware_device_ep_incompatibility_details get_ort_device_type get_vendor_id_for_device_type
        add_provider add_provider_for_devices set_provider_selection_policy set_provider_selection_policy_delegate
        get_provider_graph_assignment_info release_captured_graph set_ep_dynamic_options get_tuning_results
        set_tuning_results get_input_epdevices get_input_memory_infos get_output_memory_infos
    """,
    "Weebill keeps a prepared model in a cache: set WEEBILL_CACHE_DIR, and load the ONNX file": """
        ModelCompiler ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions
        ModelPackageWriteMode OrtCompileApiFlags OrtCompiledModelCompatibility OrtEpContextData OrtEpContextDataBuffer
        OrtExternalInitializerInfo GetInitializerLocationFunc GetInitializerLocationWrapperFunc
        make_get_initializer_location_func_wrapper get_compatibility_info_from_model
        get_compatibility_info_from_model_bytes get_model_compatibility_for_ep_devices set_ep_context_data_read_func
        clear_ep_context_data_read_func
    """,
    "Weebill has no sparse values: pass a dense array": """
        SparseTensor OrtSparseFormat SparseBlockSparseView SparseCooView SparseCsrView as_sparse_tensor
        ort_value_from_sparse_tensor
    """,
    "Weebill takes weights from the model alone: save them in it, or in its external data": """
        AdapterFormat LoraAdapter add_active_adapter add_initializer add_external_initializers
        add_external_initializers_from_files_in_memory capi.convert_npz_to_onnx_adapter
    """,
    "each model has its own memory and threads: use intra_op_num_threads, or weebill.load(memory_limit=...)": """
        OrtAllocatorType OrtArenaCfg OrtMemType OrtMemoryInfo ArenaExtendStrategy kNextPowerOfTwo kSameAsRequested
        create_and_register_allocator create_and_register_allocator_v2 set_global_thread_pool_sizes
    """,
    "it serves training: use lists of OrtValue, with run_with_ort_values or get_outputs": """
        OrtValueVector run_with_ortvaluevector get_outputs_as_ortvaluevector
    """,
    "Weebill loads no libraries: supply the operator with weebill.register_op": "register_custom_ops_library",
    "no compiled object stands behind this one: use its own methods": "_sess _iobinding",
    "a load cannot be cancelled, but Ctrl-C and signal handlers interrupt it": "set_load_cancellation_flag",
    "it is the quantizer: use `weebill quantize`, or run this step without Weebill": """
        quantization quantize_matmul_2bits quantize_matmul_4bits quantize_matmul_8bits quantize_matmul_bnb4
        quantize_qdq_matmul_2bits quantize_qdq_matmul_4bits pack_fp4_weights_for_cuda_moe_gemm
    """,
    "it is a tool that prepares models: run that step without Weebill, which then runs the file that it writes": """
        tools datasets transformers IOBindingHelper CudaSession GpuBinding GpuBindingManager
    """,
    "it describes ONNX Runtime's own build: see `weebill info` and `weebill inspect`": """
        get_all_operator_schema get_all_opkernel_def opkernel schemadef get_default_session_options
        get_session_initializer SessionObjectInitializer check_and_normalize_provider_args onnxruntime_validation
        capi.onnxruntime_validation capi.onnxruntime_collect_build_info capi._ld_preload capi.version_info
    """,
}
REASONS = {name: reason for reason, names in _GROUPS.items() for name in names.split()}


class LeftOutError(UnsupportedError, AttributeError):
    """This error is an AttributeError too, so that `hasattr` tells an app what it can use."""


def explain(owner: str, name: str, reason: str) -> str:
    return f"Weebill's stand-in for ONNX Runtime leaves out {owner}.{name}, because {reason}"


def refuse(owner: str, name: str) -> NoReturn:
    """Raise the error for an attribute that was not found."""
    if name in REASONS:
        raise LeftOutError(explain(owner, name, REASONS[name]))
    raise AttributeError(f"{owner!r} has no attribute {name!r}")


class Partial:
    """A class that has only some of the members that ONNX Runtime gives it."""

    if not TYPE_CHECKING:  # where it would make every misspelt name valid

        def __getattr__(self, name):
            refuse(type(self).__name__, name)
