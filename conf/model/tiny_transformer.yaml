# BERT's form at milliseconds a step, for trying things out.
defaults: [bert, _self_]
dims: {sequence_length: 16}
layers:
  - {embedding: 32, vocabulary: 256, positions: 512, segments: 2}
  - {layer_norm: 1e-12}
  - {encoder: [32, 4, 64], repeat: 2}
  - {output: last_hidden_state}
  - {position: 0}
  - {dense: 32, activation: tanh}
  - {output: pooler_output}
