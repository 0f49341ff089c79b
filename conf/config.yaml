defaults:
  - _self_
  - platform: auto
  - framework: onnxruntime
  - dtype: float32
  - algo: guess_once
  - device: cpu
  - model: alexnet
  - workload: forward
  - runtime: host
  - experiment: null

batch: 1
threads: null
seed: 0
rounds: 1
resume: false
profile: false
verify: quick
size: quick
fail_on: [wrong, crashed, timeout, build_failed, load_failed, interrupted]
output: outputs

limits:
  memory: null
  timeout: null

measure:
  steps: null
  warmup: null
  precision: 0.02
  max_time: 20s
