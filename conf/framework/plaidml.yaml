name: plaidml
version: null
env: {}
