"""An ONNX model as the passes see it. Only `editing` and `opset` change one."""
