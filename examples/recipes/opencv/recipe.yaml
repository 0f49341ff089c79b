# OpenCV's dnn module, as an example of a framework that reads ONNX.
title: OpenCV
package: opencv-python-headless
module: cv2
takes: onnx
wheels: ["opencv-python-headless=={version}"]
releases:
  - {version: 4.12.0.88, python: "3.12", targets: [linux-x86_64, mac-x86_64, mac-arm64], macos: "13.0"}
options:
  winograd: {type: flag, default: true, meaning: use Winograd's algorithm for 3x3 convolutions}
