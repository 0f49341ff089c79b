description: Theano's four convolution policies on four networks.
framework: theano
workload: forward_backward
algo: [guess_once, guess_on_shape_change, time_once, time_on_shape_change]
quick: {batch: 1, measure.warmup: 1, measure.steps: 5}
full: {batch: 128, measure.warmup: 10, measure.steps: 100}
cases:
  - model: [alexnet, overfeat]
  - model: vgg
    full: {batch: 64}
  - model: googlenet
    expect: [ok, wrong]
    because: pooling ties
  # At batch 1 float32 fits under this limit, and float64 doesn't.
  - only_on: cpu
    model: vgg
    dtype: float64
    algo: guess_once
    limits.memory: 1792MiB
    full: {batch: 64}
    expect: oom
  # The same on the device. At batch 64 PyTorch needs 5,860 MiB there in float32, and 7,427 MiB in float64.
  - only_on: gpu
    model: vgg
    dtype: float64
    algo: guess_once
    limits.device_memory: 1792MiB
    full: {batch: 64, limits.device_memory: 6656MiB}
    expect: oom
    because: Device memory
ends_with:
  - report --where dtype=float32 --rows model --columns algo --values mean
  - report --where dtype=float64 --values mean,memory
