name: opencl_gpu
index: 0
