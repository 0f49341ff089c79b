aliases: [fwd, inference]
check: outputs
throughput: examples
keys:
  batches: {type: counts, meaning: batches to cycle through}
