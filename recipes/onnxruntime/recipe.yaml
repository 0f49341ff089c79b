title: ONNX Runtime
adapter: onnxruntime
converts: true
wheels: ["onnxruntime=={version}", onnx]
releases:
  - {version: 1.32.0, python: "3.12", targets: [linux-x86_64, mac-arm64], macos: "14.0"}
  # The last release for Intel Macs.
  - {version: 1.23.2, python: "3.12", targets: [mac-x86_64], macos: "13.0"}
variables:
  # Recent releases report to their makers from the moment of the import.
  ORT_DISABLE_TELEMETRY: "1"
supports:
  dtypes: [float32]
  workloads: [forward]
  why_not:
    float64: It has no float64 convolution.
    forward_backward: It is an inference engine, with no backward pass.
