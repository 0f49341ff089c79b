name: forward_backward
batches: null
