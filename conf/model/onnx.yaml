path: null
input: null
expected: null
shape: null
