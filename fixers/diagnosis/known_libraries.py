"""What is known of well-known libraries: where to get them, and which are optional."""

import re
from typing import NamedTuple

from fixers.formats.image import Format


class Origin(NamedTuple):
    pattern: str
    brew: str = ""
    apt: str = ""
    conda: str = ""
    pip: str = ""


_ORIGINS = (
    Origin(r"libomp\.", "libomp", "libomp-dev", "llvm-openmp"),
    Origin(r"libgomp[.-]", "gcc", "libgomp1", "libgomp"),
    Origin(r"libiomp5\.", conda="intel-openmp", pip="intel-openmp"),
    Origin(r"libgfortran[.-]", "gcc", "libgfortran5", "libgfortran5"),
    Origin(r"libquadmath[.-]", "gcc", "libquadmath0", "libgfortran5"),
    Origin(r"libstdc\+\+\.", "gcc", "libstdc++6", "libstdcxx"),
    Origin(r"libgcc_s\.", "gcc", "libgcc-s1", "libgcc"),
    Origin(r"libc\+\+(abi)?\.", "llvm", "libc++1", "libcxx"),
    Origin(r"libatomic\.", "gcc", "libatomic1", "libgcc"),
    Origin(r"libGL\.", apt="libgl1", conda="libgl"),
    Origin(r"libEGL\.", apt="libegl1", conda="libegl"),
    Origin(r"libGLU\.", apt="libglu1-mesa", conda="libglu"),
    Origin(r"libOpenCL\.", apt="ocl-icd-opencl-dev", conda="ocl-icd"),
    Origin(r"lib(glib|gthread|gobject|gio)-2\.0\.", "glib", "libglib2.0-0", "libglib"),
    Origin(r"libX11\.", "libx11", "libx11-6", "xorg-libx11"),
    Origin(r"libXext\.", "libxext", "libxext6", "xorg-libxext"),
    Origin(r"libXrender\.", "libxrender", "libxrender1", "xorg-libxrender"),
    Origin(r"libSM\.", "libsm", "libsm6", "xorg-libsm"),
    Origin(r"libxcb\.", "libxcb", "libxcb1", "libxcb"),
    Origin(r"libopenblas[.p]", "openblas", "libopenblas0", "libopenblas"),
    Origin(r"libblas\.", "lapack", "libblas3", "libblas"),
    Origin(r"liblapack\.", "lapack", "liblapack3", "liblapack"),
    Origin(r"libmkl_", conda="mkl", pip="mkl"),
    Origin(r"libtbb(malloc)?\.", "tbb", "libtbb12", "tbb", "tbb"),
    Origin(r"libhwloc\.", "hwloc", "libhwloc15", "libhwloc"),
    Origin(r"libmpi\.", "open-mpi", "libopenmpi-dev", "openmpi"),
    Origin(r"libnuma\.", apt="libnuma1", conda="libnuma"),
    Origin(r"libhdf5", "hdf5", "libhdf5-dev", "hdf5"),
    Origin(r"libsndfile\.", "libsndfile", "libsndfile1", "libsndfile"),
    Origin(r"lib(av(codec|format|util|filter|device)|sw(scale|resample))\.", "ffmpeg", "ffmpeg", "ffmpeg"),
    Origin(r"libjpeg\.", "jpeg-turbo", "libjpeg-dev", "libjpeg-turbo"),
    Origin(r"libpng16\.", "libpng", "libpng-dev", "libpng"),
    Origin(r"lib(ssl|crypto)\.", "openssl", "libssl-dev", "openssl"),
    Origin(r"libffi\.", "libffi", "libffi-dev", "libffi"),
    Origin(r"libintl\.", "gettext", conda="libintl"),
    Origin(r"libpq\.", "libpq", "libpq5", "libpq"),
    Origin(r"libz\.", "zlib", "zlib1g", "libzlib"),
    Origin(r"lib(torch|c10|shm|caffe2)[._]", conda="pytorch", pip="torch"),
    Origin(r"libtensorflow_", pip="tensorflow"),
    Origin(r"lib(arrow|parquet)[._]", pip="pyarrow"),
    Origin(r"libcudnn", conda="cudnn", pip="nvidia-cudnn"),
    Origin(r"libcudart\.", conda="cuda-cudart", pip="nvidia-cuda-runtime"),
    Origin(r"libcublas", conda="libcublas", pip="nvidia-cublas"),
    Origin(r"libcufft", conda="libcufft", pip="nvidia-cufft"),
    Origin(r"libcurand", conda="libcurand", pip="nvidia-curand"),
    Origin(r"libcusolver", conda="libcusolver", pip="nvidia-cusolver"),
    Origin(r"libcusparse\.", conda="libcusparse", pip="nvidia-cusparse"),
    Origin(r"libnvrtc", conda="cuda-nvrtc", pip="nvidia-cuda-nvrtc"),
    Origin(r"libnccl\.", conda="nccl", pip="nvidia-nccl"),
)
_DRIVER = re.compile(r"lib(cuda|nvidia-\w+|nvcuvid)\.so")
_BROUGHT_BY_TORCH = re.compile(r"lib(g?omp|cu[a-z]+\w*|nv\w+|nccl)\.")

# Files that their package tries, and does without. That the machine lacks what they need breaks no import.
_OPTIONAL_PART = re.compile(
    r"/(_tkinter\.[^/]*|libtk\d[^/]*|libtcl\dtk[^/]*|bin/wish[\d.]*"
    r"|libtbbbind[^/]*|numba/np/ufunc/(tbb|omp)pool\.[^/]*"
    r"|libonnxruntime_providers_[^/]*|lib(torio|torchcodec|torchaudio)_\w*(ffmpeg|core|ops|sox)[^/]*|_torio_ffmpeg[^/]*"
    r"|nvshmem_(bootstrap|transport)_[^/]*|libcufile_rdma[^/]*)$"
)

# Files that no import loads: plug-ins, whose host has loaded who knows what before them, and leftover tests.
_EXTRA = re.compile(r"/([Qq]t\d?/(plugins|qml)/.*|torch/(test/.*|bin/(test_\w+|\w+Test)))$")

_OPENMP = re.compile(r"lib(omp|iomp5|gomp)[.-]")


def _origin_of(leaf: str) -> Origin | None:
    return next((origin for origin in _ORIGINS if re.match(origin.pattern, leaf)), None)


def supplier(leaf: str) -> str:
    """A name that is the same for libraries that come together."""
    origin = _origin_of(leaf)
    return origin.pattern if origin else leaf


def is_known(leaf: str) -> bool:
    return _origin_of(leaf) is not None or is_driver(leaf)


def is_driver(leaf: str) -> bool:
    return _DRIVER.match(leaf) is not None


def is_optional_part(path: str) -> bool:
    return _OPTIONAL_PART.search(path) is not None


def is_extra(path: str) -> bool:
    return _EXTRA.search(path) is not None


def openmp_family(leaf: str) -> str | None:
    """Either "gnu" or "llvm". Intel's runtime is LLVM's under another name."""
    match = _OPENMP.match(leaf)
    return match and ("gnu" if match[1] == "gomp" else "llvm")


def how_to_get(leaf: str, file_format: Format) -> str:
    """A sentence, without its full stop."""
    if is_driver(leaf):
        return "Install NVIDIA's driver, which no Python package brings, or use a build for CPUs"
    origin = _origin_of(leaf) or Origin("")
    pip = origin.pip
    if pip.startswith("nvidia-"):
        pip += "-cu12"
    system = ("brew", origin.brew) if file_format == "macho" else ("apt", origin.apt)
    ways = [f"`{tool} install {name}`" for tool, name in (("pip", pip), system, ("conda", origin.conda)) if name]
    if not ways:
        return f"Install the package that provides {leaf}"
    note = " (match the suffix to your CUDA version)" if pip.startswith("nvidia-") else ""
    return f"Install it with {' or '.join(ways)}{note}"


def requirement_with(leaf: str, requirements: set[str]) -> str | None:
    """The one among a package's requirements that would bring the library."""
    origin = _origin_of(leaf)
    stem = re.sub(r"[\W_]", "", leaf.partition(".")[0].removeprefix("lib")).lower()
    for name in sorted(requirements):
        if origin and origin.pip and name.startswith(origin.pip):
            return name
        if name == "torch" and _BROUGHT_BY_TORCH.match(leaf) and not is_driver(leaf):
            return name
        if any(len(word) > 2 and stem.startswith(word) for word in name.split("-")):
            return name
    return None
