shape: [12]
layers:
  - {dense: 16}
  - add: [[{dense: 16}], []]
  - {dense: 5, activation: none}
