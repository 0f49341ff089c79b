title: PyTorch
package: [pytorch, torch]
aliases: [pytorch]
linked_packages: [torchvision, torchaudio]
releases:
  # On Linux the wheel would bring gigabytes of CUDA, so the CPU build comes from conda-forge.
  - {version: 2.13.0, python: "3.12", targets: [linux-x86_64], conda: ["pytorch-cpu =={version}", numpy]}
  - {version: 2.13.0, python: "3.12", targets: [mac-arm64], wheels: ["torch=={version}", numpy], macos: "14.0"}
  # The last release whose wheel for Linux on ARM comes without CUDA.
  - {version: 2.10.0, python: "3.12", targets: [linux-arm64], wheels: ["torch=={version}", numpy]}
  # The last release for Intel Macs.
  - {version: 2.2.2, python: "3.12", targets: [mac-x86_64], wheels: ["torch=={version}", numpy<2]}
variants:
  cuda: {devices: [cuda], targets: [linux-x86_64], wheels: ["torch=={version}", numpy], conda: []}
variables:
  PYTORCH_ENABLE_MPS_FALLBACK: "0"
  TORCHINDUCTOR_CACHE_DIR: "{cache}/inductor"
  # Its pool of compilers would stay alive, and count towards the run's memory.
  TORCHINDUCTOR_COMPILE_THREADS: "1"
options:
  compile: {type: flag, default: false, meaning: run the model through torch.compile}
  compile_mode:
    choices: [default, reduce-overhead, max-autotune, max-autotune-no-cudagraphs]
    default: default
    meaning: the mode of torch.compile; any other than the default also switches it on
  channels_last: {type: flag, default: false, meaning: keep images and filters in that layout}
  cuda_graphs: {type: flag, default: false, meaning: record a step's kernels once and replay them}
  flush_denormals: {type: flag, default: false, meaning: treat numbers too small for a normal float as zero}
  fused_optimizer: {type: flag, default: false, meaning: update all the parameters in one kernel}
steered_by: [TORCH, PYTORCH_, ATEN_, TRITON_, IDEEP_]
supports:
  devices:
    cpu: [float32, float64, float16, bfloat16]
    cuda: [float32, float64, float16, bfloat16, tf32]
    metal: [float32, float16, bfloat16]
  mixed: true
  modules: true
  workloads: [forward, forward_backward, optimizer_step, generate, dataloader, max_batch, script]
  kernels: [onednn, channels_last, nnpack, slow2d]
out_of_memory:
  on_device: [MPS backend out of memory, Invalid buffer size]
  on_host: ["can't allocate memory"]
  under_a_limit: [could not create a primitive]
adapter_identity: 63282d98be779b5cdb658e00453e5d4dfa1568042780110ba2dd7ee0e99b55c5
