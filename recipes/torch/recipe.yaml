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
  - [code, import sys]
  - [call.outputs, keeps_state=true, packed=true, import copy]
  - [workload=generate, import inspect]
  - "\nimport torch"
  - [imports, "import {imports}  # For the classes of the saved module."]
  - ""
  - [flush_denormals=true, torch.set_flush_denormal(True)]
  - torch.set_num_threads({threads})
  - [dtype=tf32, torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True]
  - [device=cuda, dtype=float32, torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False]
  - [device=cuda, "algo=time_once,time_on_shape_change", torch.backends.cudnn.benchmark = True]
  - [device=cpu, 'device = torch.device("cpu")']
  - [device=cuda, 'device = torch.device("cuda", {device_index})']
  - [device=metal, 'device = torch.device("mps")']
  - - device=cpu
    - workload!=script,dataloader
    - |-
      # Once a block this large has been freed, glibc keeps a step's memory for the next, and doesn't map it anew.
      torch.empty(2**25 - 2**16, dtype=torch.uint8)
  # A pack's module was saved on its device, and in its dtype and layout.
  - [code, 'sys.path.insert(0, str(MODEL / "{code}"))']
  - [saved=pickle, 'model = torch.load("{model_file}", weights_only=False)']
  - [saved=export, 'model = torch.export.load("{model_file}").module()']
  - - saved=library
    - |-
      # PyTorch's compiler made this for one kind of CPU, and for these shapes.
      library = torch._C._aoti.AOTIModelContainerRunnerCpu("{model_file}", 1)
      SHAPES = {shapes}
  - - saved=library
    - |
      def model(*tensors):
          for (name, shape), tensor in zip(SHAPES.items(), tensors):
              if tensor.shape != shape:
                  raise ValueError(f"{name} has the shape {tuple(tensor.shape)}, and must have {shape}.")
          return library.run(list(tensors))
  - [packed=false, "workload=forward,generate", training=false, model.eval()]
  - [packed=false, device!=cpu, model = model.to(device)]
  - [packed=false, "dtype=float16,bfloat16,float64", mixed=false, "model = model.to(torch.{dtype})"]
  - [packed=false, channels_last=true, model = model.to(memory_format=torch.channels_last)]
  - [packed=false, workload!=generate, compile=true, compile_mode=default, "model = torch.compile(model, dynamic=False)"]
  - [packed=false, workload!=generate, compile_mode!=default, 'model = torch.compile(model, mode="{compile_mode}", dynamic=False)']
  - [workload=generate, effective.compile=true, 'compiled = torch.compile(model, mode="{compile_mode}", dynamic=False)']
  - [workload=generate, effective.compile!=true, compiled = None]
  - [mixed=true, workload!=generate, call.outputs!=, "model = torch.autocast(device.type, torch.{dtype})(model)"]
  - [cuda_graphs=true, "model = torch.cuda.make_graphed_callables(model, example_inputs)"]
  - [fused_optimizer=true, "# Pass fused=True to the optimizer."]
  - [call.outputs, "dtype=float16,bfloat16,float64", mixed=false, "floats = torch.{dtype}"]
  - [call.outputs, "dtype=float16,bfloat16,float64", mixed=true, floats = torch.float32]
  - [call.outputs, "dtype=float32,tf32", floats = torch.float32]
  - [call.outputs, "\n\ndef to_tensor(array):\n    tensor = torch.tensor(array)"]
  - - call.outputs
    - dtype=bfloat16
    - |2-
          if tensor.is_floating_point():
              # Masks are made with float32's lowest number, which would round to infinity.
              most = torch.finfo(torch.bfloat16).max
              tensor = tensor.where(tensor.isinf(), tensor.clamp(-most, most))
  - [call.outputs, "    tensor = tensor.to(device, floats if tensor.is_floating_point() else None)"]
  - [call.outputs, effective.channels_last!=true, "    return tensor.contiguous()"]
  - [call.outputs, effective.channels_last=true, "    return tensor.contiguous(memory_format=torch.channels_last if tensor.ndim == 4 else torch.contiguous_format)"]
  - - call.outputs
    - |
      def to_array(tensor):
          return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
  - - call.outputs
    - |
      @torch.inference_mode()
      def run(inputs):
          """Computes the outputs for one batch. Both are arrays by name."""
          tensors = {name: to_tensor(array) for name, array in inputs.items()}
          result = model({call.arguments})
          outputs = {call.outputs}
          return {name: to_array(tensor) for name, tensor in outputs.items()}
  - [call.outputs, mixed=true, "run = torch.autocast(device.type, torch.{dtype})(run)"]
  - [call.outputs, keeps_state=true, packed=true, first = model]
  - - call.outputs
    - keeps_state=true
    - packed=true
    - |
      def reset_state():
          """Gives the module the state that it was built with. It keeps its state from one `run` to the next."""
          global model
          model = copy.deepcopy(first, {id(each): each for each in first.parameters()})


      reset_state()
  - [workload=generate, "{adapter.decode_with_cache}"]
  - - workload=generate
    - |-
      def make_decoder(batch, length):
          """Returns the functions that empty the cache of keys and values, and that read tokens."""
          start, read = decode_with_cache(model, length, compiled)

          def advance(tokens, position):
              return read(torch.tensor(tokens, device=device), position).float().numpy(force=True)

  - [workload=generate, mixed=false, "    return start, advance"]
  - [workload=generate, mixed=true, "    return start, torch.autocast(device.type, torch.{dtype})(advance)"]
cannot_pack:
  - [compile=true, workload=generate, &no_compiler "Only a forward pass on a CPU, with no state, can be compiled ahead of time, and a pack has no compiler. Run it without framework.options.compile and compile_mode, and pack that."]
  - [compile_mode!=default, workload=generate, *no_compiler]
  - [compile=true, device!=cpu, *no_compiler]
  - [compile_mode!=default, device!=cpu, *no_compiler]
  - [compile=true, keeps_state=true, *no_compiler]
  - [compile_mode!=default, keeps_state=true, *no_compiler]
  - [compile=true, runs_here=false, &only_here "Compiled code is for this machine's CPU. Pack it on that platform, or run it without framework.options.compile and compile_mode."]
  - [compile_mode!=default, runs_here=false, *only_here]
  - [cuda_graphs=true, "A pack records no CUDA graph. Run it without framework.options.cuda_graphs, and pack that."]
packs_without: [torch/include/, torch/share/, torchgen/packaged/]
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
