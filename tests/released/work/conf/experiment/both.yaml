description: Two batches of the narrow network.
model: narrow
cases:
  - batch: [1, 3]
    expect: ok
ends_with: [summary]
