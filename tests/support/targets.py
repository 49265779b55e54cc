"""Every target, and the selections for tests that are too slow to run on them all."""

from gsrewrite.targets import TARGETS as PROFILES

TARGETS = list(PROFILES)

TWO_TARGETS = ("generic", "onnxruntime")
MAIN_TARGETS = ("generic", "tensorrt", "onnxruntime")
WIDER_TARGETS = ("generic", "onnxruntime", "openvino", "tensorrt")
FUSING_TARGETS = ("onnxruntime", "openvino", "tensorrt", "cuda")
