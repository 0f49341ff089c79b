aliases: [fwdbwd, train, training]
check: gradients
keys:
  batches: {type: counts, meaning: batches to cycle through}
