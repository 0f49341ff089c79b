# A shared library and an extension that links to it, built with CMake.
source: project
wheels: [numpy]
releases:
  - {version: "1.0", python: "3.12", targets: [linux-x86_64, linux-arm64, mac-x86_64, mac-arm64]}
build:
  tools: [cmake, make]
  steps:
    - cmake -S {source} -B {build} -DPython_EXECUTABLE={python}
    - cmake --build {build} --parallel {jobs}
verify:
  quick: import scaler; assert scaler.doubled(21) == 42
supports:
  workloads: [script]
