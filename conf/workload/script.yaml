name: script
path: null
