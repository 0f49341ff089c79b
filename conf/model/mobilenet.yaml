# MobileNet v1 at full width.
shape: [3, 224, 224]
blocks:
  # Channels in, channels out, stride.
  separable:
    - {conv: $1, groups: $1, kernel: 3, stride: $3, batch_norm: true, activation: relu6}
    - {conv: $2, batch_norm: true, activation: relu6}
layers:
  - {conv: 32, kernel: 3, stride: 2, batch_norm: true, activation: relu6}
  - separable: [32, 64, 1]
  - separable: [64, 128, 2]
  - separable: [128, 128, 1]
  - separable: [128, 256, 2]
  - separable: [256, 256, 1]
  - separable: [256, 512, 2]
  - {separable: [512, 512, 1], repeat: 5}
  - separable: [512, 1024, 2]
  - separable: [1024, 1024, 1]
  - {avg_pool: 7}
  - {dense: 1000, activation: none}
