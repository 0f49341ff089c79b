# ResNet-50 v1.5: a stage's stride is on its first 3x3 convolution.
shape: [3, 224, 224]
blocks:
  # Inner channels, outer channels, stride. The small gain keeps sixteen sums from swelling the signal.
  bottleneck:
    - {conv: $1, batch_norm: true}
    - {conv: $1, kernel: 3, stride: $3, batch_norm: true}
    - {conv: $2, batch_norm: true, activation: none, gain: 0.3}
  projected:
    - add: [[bottleneck: [$1, $2, $3]], [{conv: $2, stride: $3, batch_norm: true, activation: none}]]
  residual:
    - add: [[bottleneck: [$1, $2, 1]], []]
layers:
  - {conv: 64, kernel: 7, stride: 2, batch_norm: true}
  - {max_pool: 3, stride: 2, padding: 1}
  - projected: [64, 256, 1]
  - {residual: [64, 256], repeat: 2}
  - projected: [128, 512, 2]
  - {residual: [128, 512], repeat: 3}
  - projected: [256, 1024, 2]
  - {residual: [256, 1024], repeat: 5}
  - projected: [512, 2048, 2]
  - {residual: [512, 2048], repeat: 2}
  - {avg_pool: 7}
  - {dense: 1000, activation: none}
