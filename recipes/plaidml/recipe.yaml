title: PlaidML
aliases: [plaid]
wheels: ["plaidml=={version}", setuptools==69.5.1]
releases:
  # 0.7.0 is four times slower on a CPU, and sees no pocl device.
  - {version: 0.6.4, python: "3.8", targets: [linux-x86_64, mac-x86_64]}
# macOS has OpenCL of its own.
variants:
  pocl: {devices: [opencl_cpu], targets: [linux-x86_64], conda: [pocl-cpu]}
  opencl: {devices: [opencl_gpu], targets: [linux-x86_64], conda: [ocl-icd-system]}
variables:
  # These stand in for plaidml-setup.
  PLAIDML_EXPERIMENTAL: "1"
  PLAIDML_TELEMETRY: "0"
  POCL_CACHE_DIR: "{cache}"
steered_by: [PLAIDML_]
supports:
  devices:
    cpu: [float32, float64]
    opencl_cpu: [float32]
    opencl_gpu: [float32]
    metal: [float32]
  workloads: [forward, forward_backward, max_batch, script]
  kernels: [tile]
  why_not:
    float16: Its LLVM device has no such type.
    float64: On OpenCL some of its results have only float32's precision.
out_of_memory:
  on_either: [ResourceExhausted]
adapter_identity: 1ce74db8e6d4e520bc9e19700bf29195cc2fb4d0383b054ba1262a866c5e607b
