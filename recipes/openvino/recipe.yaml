title: OpenVINO
aliases: [ov]
takes: onnx
converts_for_generation: true
genai_graphs_since: "2025.4"
wheels: ["openvino=={version}"]
# With this package, importing OpenVINO reports to its makers.
leaves_out: [openvino-telemetry]
packs_without:
  - openvino/tools/
  # Only the CPU runs here.
  - openvino/libs/libopenvino_intel_gpu_plugin
  - openvino/libs/libopenvino_intel_npu
  - openvino/libs/cache.json
releases:
  - {version: 2026.5.1, python: "3.12", targets: [linux-x86_64, mac-arm64], macos: "13.0"}
  # The last release for Intel Macs.
  - {version: 2025.4.1, python: "3.12", targets: [mac-x86_64], macos: "13.0"}
verify:
  # An install of the user's own may have that package.
  quick: import sys; sys.modules["openvino_telemetry"] = None; import openvino
steered_by: [OV_, OPENVINO_, TBB_]
options:
  performance_hint:
    {choices: [latency, throughput], default: latency, worth_trying: throughput, meaning: what it tunes its threads for}
  streams: {type: count, meaning: "the parts of a batch that run side by side; default: by the hint"}
  pin_cores: {type: flag, worth_trying: [true, false], meaning: "keep each thread on one core; default: by the hint"}
code:
  - [workload=forward, import functools]
  - |
    import sys

    sys.modules["openvino_telemetry"] = None  # Where that package is installed, the import reports to its makers.
    import openvino
  - [workload=forward, metrics.requests!=1, "import numpy\n"]
  - [workload=generate, "import numpy as np\n"]
  - [model_file, 'path = "{model_file}"']
  - 'config = {"INFERENCE_NUM_THREADS": {threads}}'
  - ["dtype=float32,int8,int4", 'config["INFERENCE_PRECISION_HINT"] = "f32"']
  - [dtype=bfloat16, 'config["INFERENCE_PRECISION_HINT"] = "bf16"']
  - [dtype=float16, 'config["INFERENCE_PRECISION_HINT"] = "f16"']
  - [method=dynamic, 'config["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 32']
  - [method=weights, 'config["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0']
  - [performance_hint=latency, 'config["PERFORMANCE_HINT"] = "LATENCY"']
  - [performance_hint=throughput, 'config["PERFORMANCE_HINT"] = "THROUGHPUT"']
  - [streams, 'config["NUM_STREAMS"] = {streams}']
  - [pin_cores=true, 'config["ENABLE_CPU_PINNING"] = True']
  - [pin_cores=false, 'config["ENABLE_CPU_PINNING"] = False']
  - - workload=forward
    - |
      @functools.lru_cache(maxsize=8)
      def compile_for(shapes):
          """Compiles the model for these inputs. With every shape known, it plans its memory and kernels once."""
          core = openvino.Core()
          network = core.read_model(path)
          network.reshape({name: list(shape) for name, shape in taken_by(network, dict(shapes)).items()})
          return core.compile_model(network, "CPU", config)


      def taken_by(network, inputs):
          return {name: x for name, x in inputs.items() if any(name in each.get_names() for each in network.inputs)}
  - - workload=forward
    - metrics.requests=1
    - |
      compiled = compile_for(frozenset({shapes}.items()))


      def run(inputs):
          """Computes the outputs for one batch. Both are arrays by name."""
          model = compile_for(frozenset((name, each.shape) for name, each in inputs.items()))
          return dict(zip({outputs}, model(taken_by(model, inputs)).values()))
  - - workload=forward
    - metrics.requests!=1
    - |
      @functools.lru_cache(maxsize=8)
      def requests_for(shapes):
          return [compile_for(shapes).create_infer_request() for _ in range({metrics.requests})]


      def run(inputs):
          """Computes the outputs for one batch. Each stream gets its share of the examples."""
          parts = {name: numpy.split(each, {metrics.requests}) for name, each in inputs.items()}
          requests = requests_for(frozenset((name, each[0].shape) for name, each in parts.items()))
          for number, request in enumerate(requests):
              share = {name: each[number] for name, each in parts.items()}
              request.start_async(taken_by(request.get_compiled_model(), share), share_inputs=True)
          for request in requests:
              request.wait()
          pieces = zip(*([tensor.data for tensor in request.output_tensors] for request in requests))
          return dict(zip({outputs}, map(numpy.concatenate, pieces)))
  # Left alone, it would keep the cache in 8 bits.
  - [workload=generate, "dtype=int8,int4", 'config["KV_CACHE_PRECISION"] = "f16"']
  - [workload=generate, "dtype!=int8,int4", 'config["KV_CACHE_PRECISION"] = config["INFERENCE_PRECISION_HINT"]']
  - [metrics.cache, 'compiled = openvino.Core().compile_model(path, "CPU", config)']
  - [metrics.cache=state, "{adapter.decode_with_state}"]
  - - metrics.cache=state
    - |
      def make_decoder(batch, length):
          """Makes the cache for this many texts. Returns the functions that empty it and read tokens."""
          return decode_with_state(compiled.create_infer_request(), batch)
  - [metrics.cache=copied, "{adapter.decode_by_copies}"]
  - - metrics.cache=copied
    - |
      def make_decoder(batch, length):
          """Makes the cache for this many texts. Returns the functions that empty it and read tokens."""
          return decode_by_copies([compiled.create_infer_request() for _ in range(2)], batch)
supports:
  devices:
    cpu: [float32, bfloat16, float16, int8, int4]
  workloads: [forward, generate, max_batch, script]
  kernels: [onednn]
  methods:
    dynamic: &nncf {dtypes: [int8, int4], packages: [nncf==3.4.*]}
    static: {packages: [nncf==3.4.*]}
    weights: *nncf
  why_not:
    float64: It would compute in float32.
    forward_backward: &inference It is an inference engine, with no backward pass.
    optimizer_step: *inference
out_of_memory:
  on_host: ['Failed to allocate \d+ bytes of memory']
