import onnx
import pytest

import gsrewrite


@pytest.fixture
def rewrite(tmp_path):
    """Gives the new model and its samplers' reports."""

    def to_model_and_samplers(model, target="onnxruntime"):
        onnx.save(model, path := tmp_path / "model.onnx")
        report = gsrewrite.rewrite_file(path, path, target=target)
        onnx.checker.check_model(path, full_check=True)
        return onnx.load(path), report.samplers

    return to_model_and_samplers
