"""Models and a repository whose speed or answer changes for a known reason."""

import subprocess

import numpy as np

from tests.calls import write
from tests.onnx_models import Sketch

RECIPE = """
wheels: [numpy]
releases:
  - {version: "1.0", python: "3.12", targets: [linux-x86_64, linux-arm64, mac-x86_64, mac-arm64]}
supports: {workloads: [script]}
"""
ADAPTER = """
import counter
from harness.contract.adapter import Adapter
class ADAPTER(Adapter):
    load = compile = effective = None
"""
PROJECT = """
[project]
name = "counter"
version = "1.0"
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
"""
LIBRARY = """
import zlib
DATA = bytes(2**16)
def count():
    for _ in range({}):
        zlib.adler32(DATA)
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", "-C", folder, *identity, *arguments], text=True, timeout=60).strip()


def commit(folder, message):
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", message)
    return git(folder, "rev-parse", "HEAD")


def planted_repository(folder, length, culprit, broken, percent):
    """The commits of folder/counter, and the arguments that measure it. `culprit` and `broken` are places."""
    repository, commits = folder / "counter", []
    repository.mkdir()
    git(repository, "init", "--quiet")
    for place in range(length):
        write(repository / "pyproject.toml", "[project" if place == broken else PROJECT)
        write(repository / "counter.py", LIBRARY.format(100 + percent * (place >= culprit)))
        commits.append(commit(repository, f"Change {place} in {folder.name}"))
    write(folder / "conf/framework/counter.yaml", "")
    write(folder / "conf/recipes/counter/recipe.yaml", RECIPE)
    write(folder / "conf/recipes/counter/adapter.py", ADAPTER)
    write(folder / "bench.py", "from counter import count as step")
    return commits, ("--config-dir", "conf", "framework=counter", "workload.path=bench.py", "threads=1")


def _saved(sketch, output, file):
    """Old releases of ONNX Runtime refuse a newer format."""
    model = sketch.model(output)
    model.ir_version = 8
    file.write_bytes(model.SerializeToString())
    return f"model.path={file.name}"


def average_pool(folder):
    """ONNX Runtime 1.29 made it nine times slower, and changed its last row and column."""
    sketch = Sketch([1, 30, 56, 56])
    pooled = sketch.AveragePool("x", kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1)
    return _saved(sketch, pooled, folder / "average_pool.onnx")


def layer_norm(folder):
    """ONNX Runtime 1.27 made it three times slower, and 1.30 made up for that."""
    sketch = Sketch([256, 384])
    normalised = sketch.LayerNormalization("x", sketch.drawn(384, mean=1), sketch.drawn(384))
    return _saved(sketch, normalised, folder / "layer_norm.onnx")


def products(folder, name="products", heavy=None):
    """Six products in a row. The one at the place `heavy` does eight times the work."""
    sketch, x = Sketch(["batch", 256]), "x"
    for place in range(6):
        if place == heavy:
            x = sketch.ReduceMean(sketch.MatMul(x, sketch.drawn(8, 256, 256)), axes=[0], keepdims=0)
        else:
            x = sketch.MatMul(x, sketch.drawn(256, 256))
        x = sketch.Relu(x)
    for place, node in enumerate(each for each in sketch.nodes if each.op_type == "MatMul"):
        node.name = f"product{place}"
    return _saved(sketch, x, folder / f"{name}.onnx")


def denormal(folder):
    """A branch of tiny weights adds nothing to the answer, and takes most of the time."""
    sketch = Sketch(["batch", 256])
    x = sketch.Mul("x", np.float32(1e-39))
    for _ in range(8):
        x = sketch.MatMul(sketch.Relu(x), sketch.drawn(256, 256))
    return _saved(sketch, sketch.Add(x, sketch.MatMul("x", sketch.drawn(256, 256))), folder / "denormal.onnx")
