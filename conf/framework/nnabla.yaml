name: nnabla
version: null
env: {}
