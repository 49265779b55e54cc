"""Every target, and the selections for tests that are too slow to run on them all."""

from gsrewrite.model.tensors import INT32
from gsrewrite.targets import TARGETS as PROFILES

TARGETS = list(PROFILES)
NPU_TARGETS = ("rknn", "qnn", "ncnn")
# These gather with integer indices.
GATHER_TARGETS = [name for name in TARGETS if ("Mul", INT32) in PROFILES[name].profile.operators]
GATHER_TARGETS = [name for name in GATHER_TARGETS if name not in NPU_TARGETS]

TWO_TARGETS = ("generic", "onnxruntime")
MAIN_TARGETS = ("generic", "tensorrt", "onnxruntime")
WIDER_TARGETS = ("generic", "onnxruntime", "openvino", "tensorrt")
FUSING_TARGETS = ("onnxruntime", "openvino", "tensorrt", "cuda")
