"""From ONNX to the neutral graph, and back."""
