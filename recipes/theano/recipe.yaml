title: Theano
wheels: ["theano=={version}", numpy==1.23.5, scipy==1.11.4, setuptools==69.5.1]
build_constraints: [setuptools==69.5.1]
releases:
  - {version: 1.0.5, python: "3.10", targets: [linux-x86_64, linux-arm64, mac-x86_64, mac-arm64], macos: "12.0"}
variants:
  cuda:
    devices: [cuda]
    targets: [linux-x86_64]
    conda: [pygpu ==0.7.6, numpy ==1.23.5, setuptools ==69.5.1, cudnn 7.*, cudatoolkit 10.2.*]
variables:
  # With no flags to link a BLAS, Theano calls NumPy's, which is as fast.
  THEANO_FLAGS: "blas.ldflags=,base_compiledir=\"{cache}\",dnn.base_path=\"{prefix}\""
  # The user's ~/.theanorc would change the run without a trace in the record.
  THEANORC: /dev/null
  # clang, a Mac's compiler, rejects Theano's code without this flag. In gcc.cxxflags a user's own would replace it.
  CCC_OVERRIDE_OPTIONS: "# +-Wno-c++11-narrowing"
merged_variables:
  THEANO_FLAGS: ","
  CCC_OVERRIDE_OPTIONS: " "
cannot_pack:
  - Theano compiles its kernels as it runs, and a pack can't count on a compiler. Use another framework.
steered_by: [THEANO, GPUARRAY_]
supports:
  devices:
    cpu: [float32, float64]
    cuda: [float32, float64]
  workloads: [forward, forward_backward, max_batch, script]
  kernels: [gemm, legacy]
  why_not:
    float16: It only stores float16, and has no CPU kernels for it.
verify:
  suite:
    wheels: [pytest==7.4.4, nose==1.3.7, parameterized==0.9.0]
    pytest: [--pyargs, theano.tests.test_gradient]
out_of_memory:
  on_host: [Failed to allocate (output|working memory)]
  operator: ['Apply node that caused the error: (\w+)']
  shapes: ['(?m)^Inputs shapes: (\[.*\])$']
adapter_identity: 3c023049bd54264c8930a3e133d597f567f4bfdd8b484dd02d0137fac5c8faed
