title: JAX
wheels: ["jax=={version}"]
releases:
  - {version: 0.12.1, python: "3.13", targets: [linux-x86_64, linux-arm64, mac-arm64], macos: "13.0"}
  # The last release for Intel Macs.
  - {version: 0.4.38, python: "3.12", targets: [mac-x86_64], macos: "13.0"}
variants:
  cuda: {devices: [cuda], targets: [linux-x86_64], wheels: ["jax[cuda13]=={version}"]}
variables:
  # Or it takes three quarters of a GPU's memory at once.
  XLA_PYTHON_CLIENT_PREALLOCATE: "false"
steered_by: [JAX_, XLA_, PJRT_]
supports:
  devices:
    cpu: [float32, float64, bfloat16, float16]
    cuda: [float32, float64, bfloat16, float16, tf32]
  workloads: [forward, forward_backward, optimizer_step, max_batch, script]
  kernels: [xla]
out_of_memory:
  on_either: [RESOURCE_EXHAUSTED]
