platform:
  name: linux
  arch: x86_64
framework:
  name: onnxruntime
  version: 1.32.0
  python: null
  source: null
  recipe: onnxruntime
  adapter: null
  env: {}
dtype:
  name: float32
  logit_tolerance: 0.0002
  gradient_tolerance: 0.05
algo:
  name: guess_once
device:
  name: cpu
  index: 0
model:
  name: onnx
  path: /tmp/pinned/baked.onnx
  input: /tmp/pinned/input.npy
  expected: /tmp/pinned/expected.npy
workload:
  name: forward
runtime:
  name: host
limits:
  memory: null
  timeout: 600.0
measure:
  steps: 6
  warmup: 1
  precision: 0.02
  max_time: 20.0
batch: 3
threads: 1
seed: 0
rounds: 1
resume: false
verify: quick
size: quick
fail_on:
- wrong
- crashed
- timeout
- build_failed
- load_failed
- interrupted
output: /tmp/pinned/outputs
