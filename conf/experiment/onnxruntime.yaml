description: ONNX Runtime on the host against a container.
framework: onnxruntime
model: [alexnet, mobilenet, resnet50]
runtime: [host, container]
quick: {measure.warmup: 1, measure.steps: 5, within: 5}
full: {versus: runtime, rounds: 8}
cases:
  - {framework.version: "1.16", dtype: float32, batch: 1, versus: runtime}
  - {framework.version: "1.16", dtype: float32, batch: 8}
  - {framework.version: "1.16", dtype: int8, batch: [1, 8]}
  - {framework.version: "1.14", dtype: [float32, int8], batch: [1, 8]}
ends_with:
  - report --rows model,version,batch --columns machine,runtime,device,dtype --values fps --html {sweep}/report.html
