title: OpenVINO
aliases: [ov]
takes: onnx
converts_for_generation: true
genai_graphs_since: "2025.4"
wheels: ["openvino=={version}"]
# With this package, importing OpenVINO reports to its makers.
leaves_out: [openvino-telemetry]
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
  - [method, 'path = "{model_file}"  # Quantised with dtype.method={method}. Copy it and its .bin out of the cache.']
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
  - compiled = openvino.Core().compile_model(path, "CPU", config)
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
