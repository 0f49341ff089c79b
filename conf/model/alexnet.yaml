# AlexNet in the single-tower form that convnet-benchmarks measures.
shape: [3, 227, 227]
layers:
  - {conv: 64, kernel: 11, stride: 4, padding: valid}
  - {max_pool: 3, stride: 2}
  - {conv: 192, kernel: 5}
  - {max_pool: 3, stride: 2}
  - {conv: 384, kernel: 3}
  - {conv: 256, kernel: 3}
  - {conv: 256, kernel: 3}
  - {max_pool: 3, stride: 2}
  - {dense: 4096}
  - {dense: 4096}
  - {dense: 1000, activation: none}
