title: NNabla
wheels: ["nnabla=={version}"]
releases:
  - {version: 1.39.0, python: "3.10", targets: [linux-x86_64]}
  # The last release for macOS.
  - {version: 1.35.1, python: "3.10", targets: [mac-x86_64]}
variants:
  cuda:
    devices: [cuda]
    targets: [linux-x86_64]
    wheels: ["nnabla=={version}", "nnabla-ext-cuda116=={version}"]
    conda: [cudatoolkit 11.6.*, cudnn 8.*]
packs_without: [nnabla/bin/, nnabla/dev/]
steered_by: [NNABLA_]
supports:
  devices:
    cpu: [float32, float16]
    cuda: [float32, float16]
  workloads: [forward, forward_backward, max_batch, script]
  kernels: [im2col]
  narrow_sums: [float16]
  why_not:
    float64: It would silently compute in float32.
build:
  tools: [cmake <4, make, libprotobuf 3.20.*]
  steps:
    - "{python} -m ensurepip"
    - "{python} -m pip install -r python/setup_requirements.txt -r python/requirements.txt"
    - cmake -S {source} -B {build} -DPYTHON_COMMAND_NAME=python
    - cmake --build {build} --parallel {jobs}
  makes: [build/dist/nnabla-*.whl]
verify:
  suite:
    wheels: [pytest==8.3.5]
    pytest: ["{recipe}/gradient_checks.py"]
  source_suite:
    wheels: [pytest==8.3.5]
    pytest: [python/test/function]
    timeout: 12h
out_of_memory:
  on_either: [memory error in alloc]
adapter_identity: 244b4fb85aa951f5bcc82d05b5c9c9fe1f116496ee5fc3f8dc8d175eeb909bb0
