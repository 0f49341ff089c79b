name: metal
index: 0
