name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # Linux, an Intel Mac and Apple silicon.
        os: [ubuntu-24.04, macos-15-intel, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install Rosetta, for NNabla and PlaidML
        if: runner.os == 'macOS' && runner.arch == 'ARM64'
        run: /usr/bin/arch -x86_64 /usr/bin/true || sudo softwareupdate --install-rosetta --agree-to-license
      - name: Install musl, clang and qemu-user
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes clang musl-tools qemu-user
      - run: make test
      - run: make test ARGS="-m 'thorough and not (system or slow)'"
      - name: Run NNabla under dyld
        if: runner.os == 'macOS'
        run: make run ARGS="platform=mac framework=nnabla"
