name: opencl_cpu
index: 0
