"""Cuts the blamed layer out as a small ONNX file, with its inputs, its true outputs and a script that runs it."""

import itertools
import os
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx import helper

from harness.contract.forms import ModelForms
from harness.contract.tensors import Array, load_tensors, save_tensors
from harness.models.blame.case import Case, in_type_of
from harness.models.blame.departure import departure
from harness.models.blame.derived import one_feed, write_forms
from harness.models.blame.layers import Layer, evaluate, known_tensors
from harness.models.blame.network import Network
from harness.models.translate.export import save_onnx

_FILES = ("model.onnx", "inputs.npz", "expected.npz", "reproduce.py", "model.data")
_SCRIPT = '''\
"""Runs model.onnx on inputs.npz in ONNX Runtime, and compares its outputs with expected.npz."""

import os
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import numpy as np
import onnxruntime

here = Path(__file__).parent
path = str(here / "model.onnx")
{session}
expected = dict(np.load(here / "expected.npz"))
for name, found in zip(expected, session.run(list(expected), dict(np.load(here / "inputs.npz")))):
    truth = expected[name].astype(np.float64)
    error = np.abs(found - truth)[np.isfinite(truth)].max()
    print(f"ONNX Runtime {{onnxruntime.__version__}}: {{name}} is off by up to {{error:.3g}}")
'''
_PLAIN_SESSION = ['session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])']


def write_reproducer(case: Case, layer: Layer, found: Path, form: str, folder: Path) -> tuple[ModelForms, bool]:
    """Writes the reproducer's files and its form for the framework, and tells whether the file itself is at fault."""
    (file, original), known = case.networks(), known_tensors(case, found)
    truths, _ = evaluate(original.cut_out(known, layer.tensors), known)
    expected = {case.tensors[name]: truth.reshape(known[name].shape) for name, truth in truths.items()}
    ours = {_before_rounding(file, case.tensors.get(name, name)): x for name, x in known.items() if name not in truths}
    part = file.cut_out(ours, list(expected))
    for output, truth in zip(part.graph.output, expected.values(), strict=True):
        # ONNX's checker wants each output's rank.
        kind = file.type_of(output.name, known[layer.tensors[0]])
        output.CopyFrom(helper.make_tensor_value_info(output.name, kind, [None] * truth.ndim))
    inputs = {each.name: in_type_of(file, each.name, np.asarray(ours[each.name])) for each in part.graph.input}
    (files := folder / "files").mkdir(parents=True)
    save_onnx(part, files)
    _save_arrays(files / "inputs.npz", inputs)
    _save_arrays(files / "expected.npz", expected)
    save_tensors(folder / "truth", expected)
    own = evaluate(part, inputs)[0] if case.file != case.original and not case.is_quantised else {}
    is_the_files = any(departure(own[name], expected[name]) > (layer.own_error or 0) / 2 for name in own)
    return write_forms(part, one_feed(inputs), form, folder), is_the_files


def reproduced_error(folder: Path, found: Path) -> float:
    """Returns how far the framework's outputs for the reproducer depart from their truth."""
    outputs = load_tensors(found)
    return max(departure(outputs.get(name), truth) for name, truth in load_tensors(folder / "truth").items())


def deliver_reproducer(folder: Path, session: Sequence[str], to: Path) -> Path:
    """Copies the files to `to`, or to a numbered folder in it if that would overwrite one. Returns the ONNX file."""
    (folder / "files/reproduce.py").write_text(_SCRIPT.format(session="\n".join(session or _PLAIN_SESSION)), "utf-8")
    if any(os.path.lexists(to / name) for name in _FILES):
        to = next(each for number in itertools.count(2) if not (each := to / str(number)).exists())
    to.mkdir(parents=True, exist_ok=True)
    for file in (folder / "files").iterdir():
        shutil.copyfile(file, to / file.name)
    return to / _FILES[0]


def _before_rounding(file: Network, tensor: str) -> str:
    """Returns what a dequantised tensor was quantised from. Only with both nodes does a runtime use integer kernels."""
    after = file.maker_of(tensor)
    before = after and after.op_type == "DequantizeLinear" and file.maker_of(after.input[0])
    return before.input[0] if before and before.op_type == "QuantizeLinear" else tensor


def _save_arrays(file: Path, arrays: Mapping[str, Array]) -> None:
    """Does what np.savez does, which can't take every name as a keyword."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.save(stream, array)
