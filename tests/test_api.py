"""What importing the package gives, and what it loads."""

import subprocess
import sys

import gsrewrite
from tests.support import FIXTURES, ROOT
from tests.support.targets import TARGETS


def test_the_public_names():
    functions = ["check", "rewrite", "rewrite_file", "sensitive_nodes", "verify"]
    types = ["GsrewriteError", "InputError", "Report", "RewriteError", "Verification"]
    assert gsrewrite.__all__ == types + functions
    assert gsrewrite.pytorch.__all__ == ["export"]
    assert " ".join(TARGETS) == (
        "generic coreml cuda directml ncnn nnapi npu onnxruntime opencv openvino qnn rdk-x5 rknn "
        "sophgo tensorrt tensorrt-rtx tflite webgpu"
    )


def test_check_imports_no_runtime():
    script = (
        "import sys, gsrewrite; gsrewrite.check(sys.argv[1], target='onnxruntime');"
        "print(*{'onnxruntime', 'openvino', 'cv2', 'tensorrt_rtx', 'torch'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, FIXTURES / "bev_shift.onnx"]
    assert subprocess.check_output(command, cwd=ROOT, text=True).split() == []


def test_importing_does_not_import_torch():
    script = "import sys, gsrewrite, gsrewrite.pytorch; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).strip() == b"False"
