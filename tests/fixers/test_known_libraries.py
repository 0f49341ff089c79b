"""The remedy for a named library has to bring that very library."""

import re

import pytest

from fixers.diagnosis.cuda_libraries import cuda_releases
from fixers.diagnosis.known_libraries import how_to_get, requirement_with


def commands(sentence):
    return re.findall(r"`([^`]+)`", sentence)


@pytest.mark.parametrize(
    ("leaf", "releases", "wheels"),
    [
        ("libcudart.so.11.0", (11,), ["nvidia-cuda-runtime-cu11"]),
        ("libcudart.so.12", (12,), ["nvidia-cuda-runtime-cu12"]),
        ("libcudart.so.13", (13,), ["'nvidia-cuda-runtime==13.*'"]),
        ("libcudart.so.10.1", (10,), []),
        ("libcublasLt.so.11", (11,), ["nvidia-cublas-cu11"]),
        ("libcufft.so.10", (10, 11), ["nvidia-cufft-cu11"]),
        ("libcufft.so.10.0", (10,), []),
        ("libcufft.so.11", (12,), ["nvidia-cufft-cu12"]),
        ("libcufft.so.12", (13,), ["'nvidia-cufft==12.*'"]),
        ("libcusolver.so.11", (11, 12), ["nvidia-cusolver-cu11", "nvidia-cusolver-cu12"]),
        ("libcusparse.so.12", (12, 13), ["nvidia-cusparse-cu12", "'nvidia-cusparse==12.*'"]),
        ("libcusparseLt.so.0", (12, 13), ["nvidia-cusparselt-cu12", "nvidia-cusparselt-cu13"]),
        ("libcupti.so.11.7", (11,), ["'nvidia-cuda-cupti-cu11==11.7.*'"]),
        ("libcudnn_ops_infer.so.8", (11, 12), ["'nvidia-cudnn-cu11==8.*'", "'nvidia-cudnn-cu12==8.*'"]),
        ("libnvToolsExt.so.1", (11, 12), ["'nvidia-nvtx-cu11<12.9'", "'nvidia-nvtx-cu12<12.9'"]),
        ("libcudnn.so.7", (9, 10), []),
        ("libnvJitLink.so", (), ["nvidia-nvjitlink-cu12", "nvidia-nvjitlink"]),
    ],
)
def test_each_cuda_library_counts_in_its_own_way(leaf, releases, wheels):
    assert cuda_releases(leaf) == releases
    assert re.findall(r"`pip install ([^`]+)`", how_to_get(leaf, "elf")) == wheels


@pytest.mark.parametrize(
    ("leaf", "file_format", "musl", "expected"),
    [
        ("libgomp.so.1", "elf", False, ["apt install libgomp1", "conda install libgomp"]),
        ("libgomp.so.1", "elf", True, ["apk add libgomp"]),
        ("libodd.so.3", "elf", True, ["apk add so:libodd.so.3"]),
        ("libcudart.so.12", "elf", True, []),
        ("libomp.dylib", "macho", False, ["brew install libomp", "conda install llvm-openmp"]),
        ("libc++.1.dylib", "macho", False, ["conda install libcxx"]),
        ("libssl.so.1.1", "elf", False, ["conda install openssl=1.1.1"]),
        ("libssl.1.1.dylib", "macho", False, ["conda install openssl=1.1.1"]),
        ("libssl.so.3", "elf", False, ["apt install libssl-dev", "conda install openssl"]),
        ("libcudnn.so.7", "elf", False, ["conda install cudnn=7"]),
        ("libcudart.so.10.1", "elf", False, ["conda install cudatoolkit=10.1"]),
        ("libcublas.so.9.0", "elf", False, []),
    ],
)
def test_only_a_package_manager_that_has_the_library_is_named(leaf, file_format, musl, expected):
    assert commands(how_to_get(leaf, file_format, musl=musl)) == expected


def test_a_cuda_library_is_traced_to_the_requirement_that_brings_it():
    assert requirement_with("libcudart.so.12", {"numpy", "nvidia-cuda-runtime-cu12"}) == "nvidia-cuda-runtime-cu12"
    assert requirement_with("libcudart.so.12", {"numpy"}) is None
