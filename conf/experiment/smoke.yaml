description: Builds each framework and checks it on the smallest network.
model: tiny
cases:
  - framework: onnxruntime
  - framework: [nnabla, theano]
    workload: [forward, forward_backward]
