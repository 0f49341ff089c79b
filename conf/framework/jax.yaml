name: jax
version: null
env: {}
