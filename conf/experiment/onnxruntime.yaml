description: ONNX Runtime on the host against a container.
framework: onnxruntime
quick: {measure.warmup: 1, measure.steps: 5}
full: {rounds: 8}
cases:
  - model: [alexnet, mobilenet, resnet50]
    framework.version: ["1.14", "1.16"]
    dtype: [float32, int8]
    batch: [1, 8]
    runtime: [host, container]
ends_with:
  - report --rows model,version,batch --columns machine,runtime,device,dtype --values fps --html {sweep}/report.html
  - compare --by runtime=host,container
