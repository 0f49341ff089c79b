# BERT-base: the encoder and its pooler, without dropout.
dims: {sequence_length: 128}
blocks:
  # Features, heads, inner features.
  encoder:
    - {add: [[{attention: $2}], []], activation: none}
    - {layer_norm: 1e-12}
    - {add: [[{dense: $3, activation: gelu}, {dense: $1, activation: none}], []], activation: none}
    - {layer_norm: 1e-12}
layers:
  - {embedding: 768, vocabulary: 30522, positions: 512, segments: 2}
  - {layer_norm: 1e-12}
  - {encoder: [768, 12, 3072], repeat: 12}
  - {output: last_hidden_state}
  - {position: 0}
  - {dense: 768, activation: tanh}
  - {output: pooler_output}
