description: Builds three frameworks, and checks each on the smallest network.
model: tiny
cases:
  - framework: onnxruntime
  - framework: [nnabla, theano]
    workload: [forward, forward_backward]
