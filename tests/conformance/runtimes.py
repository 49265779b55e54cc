"""The runtimes under test."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Runtime:
    adapter: str  # in environments.ADAPTERS, or "browser"
    target: str
    # One call of pip each. The first word is the package that NAME@VERSION pins.
    installs: tuple[str, ...]
    module: str | None = None  # with it installed, the suite's own environment will do
    python: str | None = None  # None: the one that runs the suite
    conda: tuple[str, ...] = ()  # packages from conda-forge, which then gives Python too
    removes: tuple[str, ...] = ()  # patterns of installed files that break it
    version: str | None = None
    opsets: tuple[int, ...] = ()  # empty: the opset at which each node became standard
    newest_opset: int | None = None  # `generic` is asked to go down to it
    dynamic: bool = True
    finite: bool = False  # its target takes pixels and coordinates to be finite
    generic: bool = True  # it can load what `generic` writes
    types: tuple[str, ...] = ("float32",)  # of the inputs and outputs that it can be given
    most_axes: int = 8  # of an input or an output
    stand_ins: bool = False  # for the CUDA libraries: nodes are placed, and nothing is computed
    quantizes: bool = False  # to int8, so that the suite judges placement and not values


_RKNN = (
    "rknn-toolkit2==2.5.0 --no-deps",  # its pins ask for a PyTorch with gigabytes of CUDA
    "protobuf==4.25.4 numpy==1.26.4 onnx==1.18.0 onnxruntime psutil ruamel.yaml scipy tqdm "
    "fast-histogram opencv-python-headless<4.12 torch==2.13.0",
    "setuptools<80",  # for pkg_resources
)
_SOPHGO = (
    "tpu-mlir==1.30.2 --no-deps",
    "numpy==1.24.3 scipy==1.11.1 protobuf==3.20.3 onnx==1.14.1 onnxruntime==1.16.3 "
    "onnxsim==0.4.17 opencv-python-headless==4.8.0.74 transformers==5.6.2 "
    "onnxruntime_extensions==0.13.0 plotly graphviz psutil tqdm Pillow scikit-learn==1.6.1 "
    "pandas==2.0.3",
)
# It ships copies of Ubuntu's system libraries, which crash on other systems.
_SOPHGO_LIBRARIES = tuple(
    f"lib/python3.10/site-packages/tpu_mlir/lib/third_party/lib{name}.so*"
    for name in ("c", "m", "pthread", "python3.10", "stdc++", "gcc_s")
)
_RDK_X5 = ("rdkx5-yolo-mapper==1.0.0 dgdk==1.0.0 dg_nn_toolkit==1.0.0",)
# Both vendors import PyTorch, whose wheels for Python 3.10 bring gigabytes of CUDA.
_VENDOR = {"python": "3.10", "conda": ("pytorch-cpu=2.1.2", "setuptools<80")}
_TYPES = ("float32", "float16", "uint8", "int32")
_NPU = {"dynamic": False, "finite": True}
_RTX = ("tensorrt-rtx==1.5.0.114 numpy",)

RUNTIMES = {
    "onnxruntime": Runtime(
        "onnxruntime", "onnxruntime", ("onnxruntime",), "onnxruntime", types=_TYPES
    ),
    "onnxruntime-1.6": Runtime(
        "onnxruntime",
        "onnxruntime",
        ("onnxruntime==1.6.0 numpy<1.24 protobuf<3.21",),
        python="3.8",
        opsets=(11, 13),
    ),
    "cuda": Runtime("cuda", "cuda", ("onnxruntime-gpu",), types=_TYPES, stand_ins=True),
    "tensorrt": Runtime("tensorrt", "tensorrt", _RTX, "tensorrt_rtx", types=_TYPES),
    "tensorrt-rtx": Runtime("tensorrt-rtx", "tensorrt-rtx", _RTX, "tensorrt_rtx", types=_TYPES),
    "webgpu": Runtime("webgpu", "webgpu", ("onnxruntime onnxruntime-ep-webgpu",), python="3.11"),
    "browser": Runtime("browser", "webgpu", ("onnxruntime-web",)),
    "openvino": Runtime("openvino", "openvino", ("openvino",), "openvino", types=_TYPES),
    "opencv": Runtime("opencv", "opencv", ("opencv-python-headless<5",), "cv2", dynamic=False),
    "tflite": Runtime("tflite", "tflite", ("onnx2tf ai-edge-litert",), python="3.12"),
    "rknn": Runtime("rknn", "rknn", _RKNN, python="3.11", newest_opset=19, **_NPU),
    "qnn": Runtime("qnn", "qnn", ("onnxruntime-qnn",), python="3.11", **_NPU),
    "ncnn": Runtime(
        "ncnn", "ncnn", ("ncnn pnnx numpy --no-deps",), generic=False, most_axes=4, **_NPU
    ),
    "tract": Runtime("tract", "generic", ("tract",), "tract", types=_TYPES),
    "mnn": Runtime("mnn", "generic", ("MNN",)),
    "tvm": Runtime("tvm", "generic", ("apache-tvm onnx",), dynamic=False),
    "iree": Runtime("iree", "generic", ("iree-base-compiler iree-base-runtime onnx",)),
    "sophgo": Runtime(
        "sophgo", "sophgo", _SOPHGO, removes=_SOPHGO_LIBRARIES, generic=False, **_VENDOR, **_NPU
    ),
    "rdk-x5": Runtime(
        "rdk-x5", "rdk-x5", _RDK_X5, generic=False, quantizes=True, **_VENDOR, **_NPU
    ),
}
# The rows of the tables. Without a GPU, `tensorrt` is TensorRT-RTX too. The two vendors' compilers
# have a shorter table of their own.
ROWS = [name for name in RUNTIMES if name not in ("tensorrt-rtx", "sophgo", "rdk-x5")]
# Those against which the verdicts of `check` are held: both sides of each known change.
HELD = [
    *(f"onnxruntime@{version}" for version in ("1.19", "1.20", "1.21", "1.24", "1.25")),
    *("cuda@1.23", "cuda@1.24", "cuda@1.25", "tensorrt-rtx@1.6", "tensorrt-rtx@1.7", "opencv@5.1"),
    *(name for name in ROWS if RUNTIMES[name].target != "generic" and not RUNTIMES[name].opsets),
]


def find_runtime(name):
    """Read NAME or NAME@VERSION."""
    base, _, version = name.partition("@")
    if base not in RUNTIMES:
        raise LookupError(f"unknown runtime {base!r}: choose one of {', '.join(RUNTIMES)}")
    return replace(RUNTIMES[base], version=version, module=None) if version else RUNTIMES[base]
