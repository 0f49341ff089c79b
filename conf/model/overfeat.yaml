# OverFeat's "fast" model, as convnet-benchmarks measures it.
shape: [3, 231, 231]
layers:
  - {conv: 96, kernel: 11, stride: 4, padding: valid}
  - {max_pool: 2}
  - {conv: 256, kernel: 5, padding: valid}
  - {max_pool: 2}
  - {conv: 512, kernel: 3}
  - {conv: 1024, kernel: 3}
  - {conv: 1024, kernel: 3}
  - {max_pool: 2}
  - {dense: 3072}
  - {dense: 4096}
  - {dense: 1000, activation: none}
