"""ONNX Runtime with any provider. Its log says where each node was placed."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gsrewrite.runtimes import logs, outline
from gsrewrite.runtimes.adapter import Job, Session, Unavailable, require

_VERBOSE, _SILENT = 0, 4


@dataclass(frozen=True)
class Provider:
    title: str
    name: str
    package: str
    options: Mapping[str, Any] = field(default_factory=dict)
    plugin: str = ""  # the module that holds it, unless it is built in
    compiles: bool = False  # so that loading twice would be slow
    half: bool = False


CPU = Provider("CPU", "CPUExecutionProvider", "onnxruntime")
CUDA = Provider("CUDA", "CUDAExecutionProvider", "onnxruntime-gpu", {"use_tf32": 0})
TENSORRT = Provider("TensorRT", "TensorrtExecutionProvider", "onnxruntime-gpu", compiles=True)
WEBGPU = Provider(
    "WebGPU",
    "WebGpuExecutionProvider",
    "onnxruntime onnxruntime-ep-webgpu",
    plugin="onnxruntime_ep_webgpu",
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


@dataclass(frozen=True)
class Opened:
    session: Session
    native: Any  # the InferenceSession


def load(job: Job, provider: Provider = CPU) -> Session:
    return open_on(provider, job).session


def load_cuda(job: Job) -> Session:
    """Without a GPU it runs on the CPU, as a user's session would."""
    require("onnxruntime", CUDA.package)
    try:
        return load(job, CUDA)
    except Unavailable:
        session = load(job)
        where = f"{session.where} (fell back: CUDA is not available)"
        return replace(session, where=where, fell_back=True)


def open_on(provider: Provider, job: Job) -> Opened:
    """The provider takes what it can, and the CPU the rest: no other device stands in."""
    ort = require("onnxruntime", provider.package)
    device = _plugged_in(ort, provider) if provider.plugin else _built_in(ort, provider)

    def create(severity: int) -> Any:
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = severity, job.threads
        providers = device.choose(options)
        try:
            native = ort.InferenceSession(str(job.path), options, providers=providers)
        except Exception as error:
            if "CreateProvider" not in str(error):
                raise
            raise Unavailable(
                f"{provider.title} cannot start: {logs.last_lines(str(error))}"
            ) from None
        native.disable_fallback()
        if provider.name not in native.get_providers():
            raise Unavailable(f"{provider.title} cannot start on this machine")
        return native

    on_cpu: tuple[str, ...] = ()
    if provider == CPU:
        with logs.captured():  # it prints when it tries again
            native = create(_SILENT)
    else:
        with logs.captured(2) as log:
            native = create(_VERBOSE)
            if not provider.compiles:  # a verbose session may go on logging as it runs
                del native
                native = create(_SILENT)
        on_cpu = left_to_cpu(log.getvalue(), job.path)
    quietly = ort.RunOptions()
    quietly.log_severity_level = _SILENT
    session = Session(
        f"ONNX Runtime {ort.__version__}, {device.title}",
        lambda feeds: list(native.run(None, dict(feeds), quietly)),
        on_cpu,
        device.version or ort.__version__,
        half=provider.half,
    )
    return Opened(session, native)


def left_to_cpu(log: str, path: Path) -> tuple[str, ...]:
    """The operators that work on data there. Arithmetic on sizes belongs on the CPU."""
    nodes = outline.read(path).nodes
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


def _built_in(ort: Any, provider: Provider) -> _Device:
    if provider == CPU:
        return _Device(CPU.title, lambda options: [CPU.name])
    if provider.name not in ort.get_available_providers():
        raise Unavailable(f"{provider.title} is not available: pip install {provider.package}")
    if hasattr(ort, "preload_dlls"):  # finds CUDA where pip has put it
        with logs.captured(), suppress(Exception):
            ort.preload_dlls()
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
        title, lambda options: options.add_provider_for_devices([device], settings), version
    )
