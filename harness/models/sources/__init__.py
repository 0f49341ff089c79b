"""Where a model comes from: a description of its layers, or an ONNX file."""
