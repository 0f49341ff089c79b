name: llama_cpp
version: null
env: {}
