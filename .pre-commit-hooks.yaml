- id: gsrewrite-check
  name: gsrewrite check
  description: Fail if an ONNX model has a sampler that the target does not run correctly.
  entry: gsrewrite check
  language: python
  files: (?i)\.onnx$
