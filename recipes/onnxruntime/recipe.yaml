title: ONNX Runtime
package: [onnxruntime, onnxruntime-gpu]
aliases: [ort]
takes: onnx
converts: true
genai_graphs_since: "1.23"
wheels: ["onnxruntime=={version}", onnx]
packs_without: [onnx, onnxruntime/quantization/, onnxruntime/tools/, onnxruntime/transformers/, onnxruntime/capi/libonnxruntime.]
releases:
  - {version: 1.32.0, python: "3.12", targets: [linux-x86_64, linux-arm64, mac-arm64], macos: "14.0"}
  # The last release for Intel Macs.
  - {version: 1.23.2, python: "3.12", targets: [mac-x86_64], macos: "13.0"}
  - {version: 1.16.3, python: "3.10", targets: &everywhere [linux-x86_64, linux-arm64, mac-x86_64, mac-arm64], wheels: &old [numpy<2, onnx==1.14.1]}
  - {version: 1.14.1, python: "3.10", targets: *everywhere, wheels: *old}
variants:
  cuda: {devices: [cuda], targets: [linux-x86_64], wheels: ["onnxruntime-gpu[cuda,cudnn]=={version}", onnx]}
# 1.15 and 1.16 ask for an executable stack that they don't use, and glibc 2.41 refuses them for it.
allow_fixes: [execstack]
variables:
  # Recent releases report to their makers from the moment of the import.
  ORT_DISABLE_TELEMETRY: "1"
steered_by: [ORT_, MLAS_]
options:
  flush_denormals:
    {type: flag, default: false, worth_trying: true, meaning: treat numbers too small for a normal float as zero}
  optimization_level:
    {choices: [all, extended, basic, none], default: all, worth_trying: extended, meaning: how far it rewrites the graph}
  spinning: {type: flag, default: true, worth_trying: false, meaning: idle threads keep their cores busy while they wait}
  precise_int8:
    type: flag
    worth_trying: false
    worth_trying_with: {dtype: int8}
    meaning: "use int8 kernels that can't overflow; default: only if this CPU's do"
  provider: {type: text, meaning: "with device=cpu, another execution provider, such as CoreML"}
  provider_option.*: {type: text, meaning: "any option of the provider, as provider_option.MLComputeUnits=CPUOnly"}
  entry.*: {type: text, meaning: "any entry of the session, as entry.session.disable_prepacking=1"}
code:
  - [model_file, workload=generate, "import numpy as np\nimport onnxruntime\nfrom onnxruntime import OrtValue\n"]
  - [model_file, workload!=generate, "import onnxruntime\n"]
  - [model_file, device=cuda, 'getattr(onnxruntime, "preload_dlls", lambda: None)()']
  - [model_file, 'path = "{model_file}"']
  - options = onnxruntime.SessionOptions()
  - options.intra_op_num_threads = {threads}
  - [optimization_level=extended, options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED]
  - [optimization_level=basic, options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC]
  - [optimization_level=none, options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL]
  - [flush_denormals=true, 'options.add_session_config_entry("session.set_denormal_as_zero", "1")']
  - [spinning=false, 'options.add_session_config_entry("session.intra_op.allow_spinning", "0")']
  # It takes effect only on a CPU whose quicker kernels overflow.
  - [dtype=int8, precise_int8!=false, 'options.add_session_config_entry("session.x64quantprecision", "1")']
  - [entry.*, 'options.add_session_config_entry("{name}", "{value}")']
  - [device=cpu, 'providers = ["CPUExecutionProvider"]']
  - [device=cpu, provider, 'providers.insert(0, ("{provider}ExecutionProvider", {}))']
  - ["provider=CoreML,coreml", 'providers[0][1]["ModelFormat"] = "MLProgram"']
  - [device=cuda, dtype!=tf32, 'providers = [("CUDAExecutionProvider", {"device_id": {device_index}, "use_tf32": 0})]']
  - [device=cuda, dtype=tf32, 'providers = [("CUDAExecutionProvider", {"device_id": {device_index}})]']
  - [device=cuda, "algo=guess_once,guess_on_shape_change", 'providers[0][1]["cudnn_conv_algo_search"] = "HEURISTIC"']
  - [provider_option.*, 'providers[0][1]["{name}"] = "{value}"']
  - session = onnxruntime.InferenceSession(path, options, providers=providers)
  - [model_file, workload=forward, 'names = {outputs}']
  - - model_file
    - workload=forward
    - metrics.gives_maps!=true
    - |
      def run(inputs):
          """Computes the outputs for one batch. Both are arrays by name."""
          return dict(zip(names, session.run(names, inputs)))
  - - workload=forward
    - metrics.gives_maps=true
    - |
      def run(inputs):
          """Computes the outputs for one batch. A map from classes to scores becomes a row, with the classes sorted."""
          outputs = session.run(names, inputs)
          rows = ([[row[key] for key in sorted(row)] for row in x] if isinstance(x, list) else x for x in outputs)
          return dict(zip(names, rows))
  - [metrics.cache, 'device = ("{device}", {device_index})']
  - [metrics.cache, "{adapter.empty_cache}"]
  - [metrics.cache=in place, "{adapter.decode_in_place}"]
  - - metrics.cache=in place
    - |
      def make_decoder(batch, length):
          """Makes the cache for this many texts of this length. Returns the functions that empty it and read tokens."""
          return decode_in_place(session, empty_cache(session, batch, length, device), batch)
  - [metrics.cache=copied, "{adapter.decode_by_copies}"]
  - - metrics.cache=copied
    - |
      def make_decoder(batch, length):
          """Makes the cache for this many texts. Returns the functions that empty it and read tokens."""
          return decode_by_copies(session, empty_cache(session, batch, 0, device), device)
supports:
  devices:
    cpu: [float32, int8, int4]
    cuda: [float32, float16, tf32, int4]
  workloads: [forward, generate, max_batch, script]
  kernels: [mlas]
  methods:
    dynamic:
    static:
    weights: {dtypes: [int8, int4], for_generation: true, packages: [onnx-ir], since: "1.23"}
  why_not:
    float64: It has no float64 convolution on a CPU.
    float16: On a CPU it would convert to float32 and back.
    bfloat16: It lacks kernels for most operators in that type.
    forward_backward: &inference It is an inference engine, with no backward pass.
    optimizer_step: *inference
out_of_memory:
  on_device: ["CUDA failure 2: out of memory"]
  on_either: [Failed to allocate memory for requested buffer, 'Available memory of \d+ is smaller than requested']
  operator: ['while running (\w+) node']
adapter_identity: 8af4b7d30635e2980ede40f74c5f088656c694d843259db26ba27ac03b6b9408
