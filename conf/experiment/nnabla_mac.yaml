description: NNabla for macOS, made to load and then proved.
platform: mac
framework: nnabla
verify: full
quick: {measure.warmup: 1, measure.steps: 5}
ends_with:
  - repairs
  - summary
