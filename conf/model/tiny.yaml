# Milliseconds a step, for trying things out.
shape: [3, 32, 32]
layers:
  - {conv: 8, kernel: 3}
  - {max_pool: 2}
  - {conv: 16, kernel: 3, padding: valid}
  - {avg_pool: 2}
  - {dense: 32}
  - {dense: 10, activation: none}
