# VGG's model A (eleven layers), as convnet-benchmarks measures it.
shape: [3, 224, 224]
layers:
  - {conv: 64, kernel: 3}
  - {max_pool: 2}
  - {conv: 128, kernel: 3}
  - {max_pool: 2}
  - {conv: 256, kernel: 3, repeat: 2}
  - {max_pool: 2}
  - {conv: 512, kernel: 3, repeat: 2}
  - {max_pool: 2}
  - {conv: 512, kernel: 3, repeat: 2}
  - {max_pool: 2}
  - {dense: 4096, repeat: 2}
  - {dense: 1000, activation: none}
