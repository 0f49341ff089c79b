name: forward
batches: null
