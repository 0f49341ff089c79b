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
  compile: {type: flag, default: false, worth_trying: true, meaning: run the model through torch.compile}
  compile_mode:
    choices: [default, reduce-overhead, max-autotune, max-autotune-no-cudagraphs]
    default: default
    meaning: the mode of torch.compile; any other than the default also switches it on
  channels_last: {type: flag, default: false, worth_trying: true, meaning: keep images and filters in that layout}
  cuda_graphs:
    type: flag
    default: false
    worth_trying: true
    worth_trying_with: {device: cuda}
    meaning: record a step's kernels once and replay them
  flush_denormals:
    {type: flag, default: false, worth_trying: true, meaning: treat numbers too small for a normal float as zero}
  fused_optimizer:
    type: flag
    default: false
    worth_trying: true
    worth_trying_with: {workload: optimizer_step}
    meaning: update all the parameters in one kernel
code:
  - [flush_denormals=true, torch.set_flush_denormal(True)]
  - torch.set_num_threads({threads})
  - [dtype=tf32, torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True]
  - [device=cuda, dtype=float32, torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False]
  - [device=cuda, "algo=time_once,time_on_shape_change", torch.backends.cudnn.benchmark = True]
  - [device=cuda, model = model.to("cuda")]
  - [device=metal, model = model.to("mps")]
  - ["dtype=float16,bfloat16,float64", mixed=false, "model = model.to(torch.{dtype})"]
  - [channels_last=true, model = model.to(memory_format=torch.channels_last)]
  - [compile=true, compile_mode=default, "model = torch.compile(model, dynamic=False)"]
  - ["compile_mode=reduce-overhead,max-autotune,max-autotune-no-cudagraphs", 'model = torch.compile(model, mode="{compile_mode}", dynamic=False)']
  - [mixed=true, "model = torch.autocast(next(model.parameters()).device.type, torch.{dtype})(model)"]
  - [cuda_graphs=true, "model = torch.cuda.make_graphed_callables(model, example_inputs)"]
  - [fused_optimizer=true, "# Pass fused=True to the optimizer."]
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
