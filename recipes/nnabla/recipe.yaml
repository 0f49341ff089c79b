title: NNabla
adapter: nnabla
wheels: ["nnabla=={version}"]
releases:
  - {version: 1.39.0, python: "3.10", targets: [linux-x86_64]}
  # The last release for macOS.
  - {version: 1.35.1, python: "3.10", targets: [mac-x86_64]}
supports:
  dtypes: [float32]
  workloads: [forward, forward_backward]
  why_not:
    float64: It would silently compute in float32.
