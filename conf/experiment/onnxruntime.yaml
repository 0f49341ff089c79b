description: ONNX Runtime on the host against a container.
framework: onnxruntime
model: [alexnet, mobilenet, resnet50]
runtime: [host, container]
full: {versus: runtime, rounds: 8}
cases:
  - framework.version: ["1.14", "1.16"]
    dtype: [float32, int8]
    batch: [1, 8]
    quick: {measure.warmup: 1, measure.steps: 5}
  # At the full size, the first case has these too.
  - framework.version: "1.16"
    versus: runtime
    quick: {within: 5}
ends_with:
  - report --rows model,version,batch --columns machine,runtime,device,dtype --values fps --html {sweep}/report.html
