title: MLX
aliases: [mlx_lm, mlx-lm]
module: mlx.core
takes: hub
converts: true
wheels: ["mlx=={version}", mlx-lm==0.32.2]
releases:
  - {version: 0.32.5, python: "3.12", targets: [mac-arm64], macos: "14.0"}
  # Linux tests its answers. From 0.33 on it needs a newer glibc than Debian 12 has.
  - {version: 0.32.5, python: "3.12", targets: [linux-x86_64], wheels: ["mlx[cpu]=={version}"], glibc: "2.35"}
variables:
  HF_HUB_DISABLE_TELEMETRY: "1"
  # Or recent GPUs compute float32's products with fewer digits.
  MLX_ENABLE_TF32: "0"
steered_by: [MLX_, MLXLM_, MTL_]
options:
  group_size:
    {choices: ["32", "64", "128"], default: "64", meaning: "in int8 and int4, how many weights share a scale and an offset"}
code:
  - [workload=generate, device=cpu, import shutil]
  - [workload=generate, from pathlib import Path]
  - "\nimport mlx.core as mx"
  - [workload=generate, "import mlx_lm.utils\nimport numpy as np\n"]
  - [device=cpu, mx.set_default_device(mx.cpu)]
  - - workload=generate
    - device=cpu
    - |-
      if not shutil.which("g++"):
          mx.disable_compile()  # On a CPU it needs that for the activation functions.
  - [workload=generate, device=metal, mlx_lm.utils.maybe_set_recommended_wired_limit()]
  - [model_file, 'path = "{model_file}"']
  - [model_file, metrics.own_code!=true, "network, _ = mlx_lm.utils.load_model(Path(path).parent)"]
  - [metrics.own_code=true, "network, _ = mlx_lm.utils.load_model(Path(path).parent, trust_remote_code=True)"]
  - [model_file, "{adapter.decode_with_cache}"]
  - - model_file
    - |
      def make_decoder(batch, length):
          """Makes the cache, which grows by itself. Returns the functions that empty it and read tokens."""
          return decode_with_cache(network)
supports:
  devices:
    cpu: &dtypes [float32, float16, bfloat16, int8, int4]
    metal: *dtypes
  workloads: [generate, script]
out_of_memory:
  on_device: ['\[metal::malloc\]', Insufficient Memory]
  on_either: ['\[malloc\] Unable to allocate']
