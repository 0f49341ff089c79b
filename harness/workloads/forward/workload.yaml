aliases: [fwd, inference]
check: outputs
keys:
  batches: {type: counts, meaning: batches to cycle through}
