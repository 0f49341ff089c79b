check: updates
throughput: examples
keys:
  optimizer: {choices: [adamw, sgd], default: adamw, meaning: adamw or sgd}
  learning_rate: {type: number, default: 0.001, meaning: the optimizer's}
