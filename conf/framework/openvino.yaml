name: openvino
version: null
env: {}
