# GoogLeNet without its auxiliary heads, as convnet-benchmarks measures it.
shape: [3, 224, 224]
blocks:
  inception:
    - concat:
        - [{conv: $1}]
        - [{conv: $2}, {conv: $3, kernel: 3}]
        - [{conv: $4}, {conv: $5, kernel: 5}]
        - [{max_pool: 3, stride: 1, padding: 1}, {conv: $6}]
layers:
  - {conv: 64, kernel: 7, stride: 2}
  - {max_pool: 3, stride: 2, padding: 1}
  - {conv: 64}
  - {conv: 192, kernel: 3}
  - {max_pool: 3, stride: 2, padding: 1}
  - inception: [64, 96, 128, 16, 32, 32]
  - inception: [128, 128, 192, 32, 96, 64]
  - {max_pool: 3, stride: 2, padding: 1}
  - inception: [192, 96, 208, 16, 48, 64]
  - inception: [160, 112, 224, 24, 64, 64]
  - inception: [128, 128, 256, 24, 64, 64]
  - inception: [112, 144, 288, 32, 64, 64]
  - inception: [256, 160, 320, 32, 128, 128]
  - {max_pool: 3, stride: 2, padding: 1}
  - inception: [256, 160, 320, 32, 128, 128]
  - inception: [384, 192, 384, 48, 128, 128]
  - {avg_pool: 7}
  - {dense: 1024}
  - {dense: 1000, activation: none}
