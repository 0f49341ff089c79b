name: mlx
version: null
env: {}
