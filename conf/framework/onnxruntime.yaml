name: onnxruntime
version: null
env: {}
