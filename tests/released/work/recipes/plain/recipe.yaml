title: Plain NumPy
package: numpy
module: numpy
converts: true
wheels: ["numpy=={version}"]
releases:
  - {version: 2.2.6, python: "3.12", targets: [linux-x86_64, mac-x86_64, mac-arm64]}
supports: {devices: {cpu: [float32, float64]}, workloads: [forward, max_batch, script]}
