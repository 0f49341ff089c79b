name: cuda
index: 0
