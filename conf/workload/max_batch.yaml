name: max_batch
step: forward
resolution: 0.02
