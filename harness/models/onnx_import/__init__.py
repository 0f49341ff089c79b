"""Users' ONNX files: read, checked, re-batched, and lowered to the neutral graph."""
