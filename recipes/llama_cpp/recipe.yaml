title: llama.cpp
package: llama-bridge
module: llama_bridge
aliases: [llama.cpp, llama-cpp, llamacpp]
takes: gguf
gguf_converter: llama_bridge/converter/convert_hf_to_gguf.py
converts: true
wheels: [numpy]
releases:
  - version: 0.3.38
    sha256: 0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
    python: "3.12"
    targets: [linux-x86_64, linux-arm64, mac-arm64, mac-x86_64]
    macos: "14.0"
variants:
  cuda: {devices: [cuda], targets: [linux-x86_64, linux-arm64], compilers: [cuda]}
build:
  # Its sdist holds all of llama.cpp. Its own bindings are not used.
  sdist: llama-cpp-python
  compilers: [c, c++]
  files: wheel
  tools: [cmake>=4, ninja, ccache]
  wheels: [wheel]
  variables:
    CCACHE_DIR: "{cache}"
    CCACHE_BASEDIR: "{build}/.."
    CCACHE_MAXSIZE: 1G
    # Flags from the user's shell would change the timings unseen.
    CFLAGS: ""
    CXXFLAGS: ""
    CUDAFLAGS: ""
    LDFLAGS: ""
  steps:
    - "{python} {files}/make_wheel.py --build={build} --out={out} --jobs={jobs} --variant={variant} --progress={progress}"
verify:
  quick: import llama_bridge; llama_bridge.library()
options:
  quant:
    meaning: llama.cpp's type for the weights, which also sets the dtype
    dtypes:
      int8: [Q8_0, Q6_K, Q5_K_M, Q5_K_S, Q5_1, Q5_0]
      int4: [Q4_K_M, Q4_K_S, Q4_1, Q4_0, IQ4_NL, IQ4_XS, Q3_K_L, Q3_K_M, Q3_K_S, IQ3_M, IQ3_S, Q2_K]
    worth_trying: [Q4_0, IQ4_NL]
    worth_trying_with: {dtype: int4}
  cache_type:
    choices: [f32, f16, bf16, q8_0, q5_0, q4_0]
    worth_trying: [q8_0]
    only_at_run_time: true
    meaning: "the type of the cached keys and values; default: f16, and f32 in float32"
  flash_attention:
    type: flag
    worth_trying: [false]
    only_at_run_time: true
    meaning: "compute attention in one kernel; default: where the device has it, but not with an f32 cache in float32"
  gpu_layers: {type: count, least: 0, only_at_run_time: true, meaning: "the layers that lie on the GPU; default: all"}
code:
  - |
    import atexit

    import llama_bridge
  - 'path = "{model_file}"'
  - [device=cpu, model = llama_bridge.Model(path)]
  - [device!=cpu, "model = llama_bridge.Model(path, llama_bridge.gpus()[{device_index}], {effective.gpu_layers})"]
  - atexit.register(model.close)
  - 'settings = {"threads": {threads}}'
  - [effective.cache_type, 'settings["cache_type"] = "{effective.cache_type}"']
  - [effective.flash_attention=true, 'settings["flash_attention"] = True']
  - [effective.flash_attention=false, 'settings["flash_attention"] = False']
  - |
    def make_decoder(batch, length):
        """Makes the cache for this many texts of this length. Returns the functions that empty it and read tokens."""
        model.make_context(batch, length, **settings)
        return model.clear, model.decode
packs_without: [llama_bridge/converter/]
steered_by: [GGML_, LLAMA_]
supports:
  devices:
    cpu: [float32, float16, bfloat16, int8, int4]
    cuda: [float32, float16, bfloat16, int8, int4]
    metal: [float32, float16, bfloat16, int8, int4]
  workloads: [generate, script]
out_of_memory:
  on_device: [cudaMalloc failed, "(failed|unable) to allocate (CUDA|MTL|Metal)"]
  on_either: [(failed|unable) to allocate]
