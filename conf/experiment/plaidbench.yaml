description: MobileNet on each of PlaidML's devices.
framework: plaidml
model: mobilenet
quick: {measure.warmup: 1, measure.steps: 5}
full: {measure.warmup: 0, measure.steps: 1024}
cases:
  - device: [metal, opencl_gpu]
    expect: [ok, unsupported]
  - device: [cpu, opencl_cpu]
ends_with:
  - report --rows device --values compile,total,per_example,correctness,max_error,fail_ratio
