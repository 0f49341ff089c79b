"""Healthy wheels give no error, and `fix` changes no byte of them."""

import pytest

import fixers
from tests.support import apple
from tests.support.agreement import agreement
from tests.support.conda_tools import install_conda_packages
from tests.support.faulty import kinds
from tests.support.installs import install_for_mac, snapshot, uv

pytestmark = pytest.mark.slow

PINS = """
av==18.1.1 cryptography==51.0.1 ctranslate2==4.9.4 debugpy==1.8.23 duckdb==2.0.1 faiss-cpu==1.16.1 grpcio==1.86.1
h5py==3.16.0 jaxlib==0.10.2 llvmlite==0.50.0 lxml==6.2.1 matplotlib==3.11.2 netcdf4==1.7.6 numpy==2.4.6
onnxruntime==1.22.0 opencv-python-headless==5.1.0.95 pandas==3.1.2 pillow==13.0.0 psycopg2-binary==2.9.13
pyarrow==27.0.0 pydantic-core==2.50.5 pygame==2.6.1 pyside6-essentials==6.12.1 pyyaml==6.0.5 pyzmq==27.3.0
rasterio==1.4.4 scikit-image==0.26.0 scikit-learn==1.9.1 scipy==1.17.1 shapely==2.2.0 shiboken6==6.12.1
soundfile==0.14.0 tokenizers==1.0.0
"""
BEFORE_NUMPY_2 = """
astropy cryptography duckdb gensim grpcio h5py lxml matplotlib netcdf4 numexpr opencv-python-headless pandas pillow
pyarrow pyproj pywavelets pyyaml pyzmq rdkit scikit-image scikit-learn scipy shapely statsmodels tables
"""
# Their makers no longer publish these releases for Intel Macs.
NOT_ON_INTEL = ("cryptography", "jaxlib", "llvmlite")


def assert_healthy(folder):
    before = snapshot(folder)
    result = fixers.fix(folder, env={})
    assert result.found.files_checked > 500
    assert (result.found.errors, result.repairs) == ((), ())
    assert snapshot(folder) == before


@pytest.mark.linux
def test_on_linux(tmp_path):
    # The wheels are for Python 3.11, whatever runs the tests.
    install_conda_packages(tmp_path, "python 3.11.*")
    uv("pip", "install", "--python", tmp_path / "bin/python", "--no-deps", *PINS.split())
    assert_healthy(tmp_path)


@pytest.mark.parametrize("numpy", ["1.25.2", "2.3.5"])
@pytest.mark.linux
def test_verdicts_agree_with_real_imports(tmp_path, numpy):
    """The releases of August 2023, which were built for NumPy 1."""
    install_conda_packages(tmp_path, "python 3.11.*")
    install = ["pip", "install", "--python", tmp_path / "bin/python", "--only-binary", ":all:"]
    uv(*install, "--exclude-newer", "2023-09-01", *BEFORE_NUMPY_2.split())
    uv(*install, f"numpy=={numpy}")
    result = agreement(tmp_path)
    assert (result.packages > 20, len(result.failures) > 5) == (True, numpy.startswith("2"))
    assert result.false_errors == []
    assert max(len(result.missed), len(result.missed_by_whole)) <= len(result.failures) / 10


def test_on_apple_silicon(tmp_path):
    assert_healthy(install_for_mac(tmp_path, "arm64", *PINS.split(), "torch==2.9.1"))


def test_on_intel_macs(tmp_path):
    pins = [pin for pin in PINS.split() if not pin.startswith(NOT_ON_INTEL)]
    assert_healthy(install_for_mac(tmp_path, "x86_64", *pins))


def test_the_last_torch_for_intel_macs_does_repeat_an_rpath(tmp_path):
    install_for_mac(tmp_path, "x86_64", "torch==2.2.2")
    core = tmp_path / "torch/_C.cpython-311-darwin.so"
    before = apple.rpaths(core)
    found = fixers.fix(tmp_path, env={}).found
    assert (found.errors, kinds(found.warnings)) == ((), ["duplicate-rpath"])
    assert apple.rpaths(core) == list(dict.fromkeys(before)) != before
