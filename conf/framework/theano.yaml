name: theano
version: null
env: {}
