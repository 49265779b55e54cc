"""ONNX Runtime with any provider. Its log says where each node was placed."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from gsrewrite.runtimes import logs
from gsrewrite.runtimes.adapter import Job, NodeInfo, Session, Unavailable, require

_VERBOSE, _SILENT = 0, 4
_GPU_PACKAGE = '"onnxruntime-gpu[cuda,cudnn]"'  # the extras bring CUDA's libraries
_TENSORRT_PACKAGE = '"tensorrt==10.*"'  # the provider links libnvinfer.so.10
# As Linux and Windows put it.
_MISSING_LIBRARY = re.compile(r'([\w.+-]+)(?:: cannot open shared object file|" which is missing)')


@dataclass(frozen=True)
class Provider:
    """An execution provider."""

    title: str
    name: str
    package: str
    options: Mapping[str, Any] = field(default_factory=dict)
    plugin: str = ""  # the module that holds it, unless it is built in
    compiles: bool = False  # so that loading twice would be slow
    half: bool = False
    memory: str = ""  # the device type for IO binding
    returns_early: bool = False  # a run ends before the device has finished


CPU = Provider("CPU", "CPUExecutionProvider", "onnxruntime")
CUDA = Provider("CUDA", "CUDAExecutionProvider", _GPU_PACKAGE, {"use_tf32": 0}, memory="cuda")
TENSORRT = Provider(
    "TensorRT",
    "TensorrtExecutionProvider",
    f"{_GPU_PACKAGE} {_TENSORRT_PACKAGE}",
    compiles=True,
    memory="cuda",
)
WEBGPU = Provider(
    "WebGPU",
    "WebGpuExecutionProvider",
    "onnxruntime onnxruntime-ep-webgpu",
    plugin="onnxruntime_ep_webgpu",
    memory="webgpu",
    returns_early=True,
)
QNN = Provider(
    "QNN",
    "QNNExecutionProvider",
    "onnxruntime-qnn",
    {"enable_htp_fp16_precision": "1", "offload_graph_io_quantization": "0"},
    plugin="onnxruntime_qnn",
    compiles=True,
    half=True,
)


def load_cuda(job: Job) -> Session:
    """Without a GPU it runs on the CPU, as a user's session would."""
    require("onnxruntime", CUDA.package)
    try:
        return load(job, CUDA)
    except Unavailable as error:
        session = load(job)
        where = f"{session.where} (fell back: CUDA is not available)"
        return replace(session, where=where, fell_back=True, device_error=str(error))


def load(job: Job, provider: Provider = CPU) -> Session:
    """The provider takes what it can, and the CPU the rest: no other device stands in."""
    ort = require("onnxruntime", provider.package)

    def create(severity: int) -> Any:
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = severity, job.threads
        # Idle threads would go on spinning, and slow the session that is timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        native = ort.InferenceSession(str(job.path), options, providers=device.choose(options))
        native.disable_fallback()
        return native

    on_cpu: tuple[str, ...] = ()
    with _without_tf32(provider):
        device = _plugged_in(ort, provider) if provider.plugin else _built_in(ort, provider)
        if provider.name == CPU.name:
            with logs.captured():  # it prints when it tries again
                native = create(_SILENT)
        else:
            native, log = _start(provider, create)
            on_cpu = left_to_cpu(log, job.nodes)
    quietly = ort.RunOptions()
    quietly.log_severity_level = _SILENT

    def run(feeds: Mapping[str, Any]) -> list[Any]:
        with _without_tf32(provider):
            return list(native.run(None, dict(feeds), quietly))

    def bind(feeds: Mapping[str, Any]) -> Callable[[], object]:
        binding = native.io_binding()
        values = [ort.OrtValue.ortvalue_from_numpy(x, provider.memory, 0) for x in feeds.values()]
        for name, value in zip(feeds, values):
            binding.bind_ortvalue_input(name, value)
        sizes = {name: getattr(result, "size", 0) for name, result in zip(job.outputs, run(feeds))}
        # To copy an output to the CPU, the device must finish. The smallest one costs least.
        awaited = min(sizes, key=sizes.__getitem__) if provider.returns_early else None
        for name in job.outputs:
            binding.bind_output(name, "cpu" if name == awaited else provider.memory)

        def step() -> object:
            with _without_tf32(provider):
                native.run_with_iobinding(binding, quietly)
            return values  # the binding alone does not keep them alive

        return step

    sizes = [size for each in native.get_inputs() for size in each.shape]
    if provider == TENSORRT and not all(isinstance(size, int) for size in sizes):
        if not job.samples:
            raise RuntimeError("TensorRT builds a dynamic model only for inputs of known sizes")
        run(job.samples[0])  # the provider builds a dynamic model's engine at the first run
    return Session(
        f"ONNX Runtime {ort.__version__}, {device.title}",
        run,
        on_cpu,
        device.version or ort.__version__,
        half=provider.half,
        simulated=device.simulated,
        bind=bind if provider.memory else None,
    )


def _start(provider: Provider, create: Callable[[int], Any]) -> tuple[Any, str]:
    """Create a session on a device. Return it with the log of where its nodes were placed."""
    cause = "on this machine"
    try:
        with logs.captured(2) as log:
            native = create(_VERBOSE)
            if provider.name in native.get_providers() and not provider.compiles:
                del native  # a verbose session may go on logging as it runs
                native = create(_SILENT)
        if provider.name in native.get_providers():
            return native, log.getvalue()
    except Exception as error:
        if "CreateProvider" not in str(error) and not _MISSING_LIBRARY.search(str(error)):
            raise
        log.write(str(error))
        cause = f"({logs.last_lines(str(error))})"
    if missing := _MISSING_LIBRARY.search(log.getvalue()):
        library = missing[1]
        driver = library.startswith(("libcuda.", "nvcuda."))
        remedy = "install NVIDIA's driver" if driver else f"pip install {provider.package}"
        cause = f"without the library {library}: {remedy}"
    raise Unavailable(f"{provider.title} cannot start {cause}")


@contextmanager
def _without_tf32(provider: Provider) -> Iterator[None]:
    """TensorRT rounds the operands of MatMul and Conv to ten bits unless this is set."""
    name = "NVIDIA_TF32_OVERRIDE"
    if provider != TENSORRT:
        yield
        return
    before, os.environ[name] = os.environ.get(name), "0"
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def left_to_cpu(log: str, nodes: Sequence[NodeInfo]) -> tuple[str, ...]:
    """The operators that work on data there. Arithmetic on sizes belongs on the CPU."""
    on_data = {(node.op_type, node.name) for node in nodes if not node.sizes_only}
    on_sizes = {(node.op_type, node.name) for node in nodes} - on_data
    placed: set[tuple[str, str]] = set()
    provider = None
    for line in re.findall(r"VerifyEachNodeIsAssignedToAnEp\] +(.*)", log):
        if heading := re.match(r"(All nodes|Node\(s\)) placed on \[(\w+)\]", line):
            provider = heading[2]
            if heading.groups() == ("All nodes", CPU.name):
                placed = on_data
        elif provider == CPU.name and (node := re.match(r"(\w+) \((.*)\)", line)):
            placed.add((node[1], node[2]))
    if provider is None and on_data:
        raise RuntimeError("ONNX Runtime's log does not say where the nodes were placed")
    return tuple(sorted({op_type for op_type, _ in placed - on_sizes}))


@dataclass(frozen=True)
class _Device:
    title: str
    choose: Callable[[Any], list[Any] | None]  # edits the options, or returns the providers
    version: str = ""
    simulated: bool = False


def _built_in(ort: Any, provider: Provider) -> _Device:
    if provider.name == CPU.name:
        return _Device(CPU.title, lambda options: [CPU.name])
    if provider.name not in ort.get_available_providers():
        raise Unavailable(f"{provider.title} is not available: pip install {provider.package}")
    if hasattr(ort, "preload_dlls"):  # finds CUDA where pip has put it
        with logs.captured(), suppress(Exception):
            ort.preload_dlls()
    if provider == TENSORRT:  # only this import loads the libraries that pip has installed
        with suppress(Exception):  # a system-wide TensorRT needs no Python package
            importlib.import_module("tensorrt")
    return _Device(provider.title, lambda _: [(provider.name, dict(provider.options)), CPU.name])


_registered: set[str] = set()


def _plugged_in(ort: Any, provider: Provider) -> _Device:
    plugin = require(provider.plugin, provider.package)
    if not hasattr(ort, "register_execution_provider_library"):
        raise Unavailable(f"{provider.title} needs a newer runtime: pip install -U onnxruntime")
    if provider.name not in _registered:
        try:
            ort.register_execution_provider_library(provider.name, plugin.get_library_path())
        except Exception as error:
            raise Unavailable(f"{provider.plugin} cannot be loaded: {error}") from None
        _registered.add(provider.name)
    kinds = {
        each.device.type.name: each
        for each in ort.get_ep_devices()[::-1]
        if each.ep_name == provider.name
    }
    device = kinds.get("NPU") or kinds.get("GPU") or kinds.get("CPU")
    if device is None:
        raise Unavailable(f"{provider.plugin} finds no device on this machine")
    emulated, settings, version = device.device.type.name == "CPU", dict(provider.options), ""
    if provider == QNN:
        settings["backend_path"], version = plugin.get_qnn_htp_path(), plugin.__version__
        if emulated:  # it refuses float16 unless it is told of a chip: this is Snapdragon 8 Gen 3
            settings["soc_model"] = "57"
    chip = device.device
    name = (
        chip.metadata.get("Description") or f"PCI device {chip.vendor_id:04x}:{chip.device_id:04x}"
    )
    title = f"{provider.title} on {'a software device' if emulated else name}"
    return _Device(
        title,
        lambda options: options.add_provider_for_devices([device], settings),
        version,
        simulated=emulated and provider == QNN,
    )
