"""Writes a model that is derived from a case's file in the form that a framework takes, with its inputs."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from harness.contract.forms import ONNX, GraphForm, ModelForms, OnnxForm
from harness.contract.tensors import Array, Examples
from harness.models.blame.case import Case
from harness.models.blame.network import Network
from harness.models.model import InputFacts, Translation, UnsupportedOpsError
from harness.models.onnx_facts import computing_dtype
from harness.models.translate.export import save_onnx
from harness.models.translate.lowering import lower


def translate(proto: onnx.ModelProto, inputs: Mapping[str, Array]) -> Translation:
    """Translates a model at the shapes of these inputs. Raises UnsupportedOpsError."""
    types = {each.name: helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type) for each in proto.graph.input}
    try:
        return lower(proto, {name: InputFacts(types[name].name, x.shape, None) for name, x in inputs.items()}, 1)
    except ValueError as error:
        raise UnsupportedOpsError(f"a form that the translation can't follow ({error})") from None


def write_forms(proto: onnx.ModelProto, examples: Examples, form: str, folder: Path) -> ModelForms:
    """Writes a model as an ONNX file or as the neutral graph. To the worker, each of `examples` is a batch of one."""
    examples.save(folder / "examples")
    forms = ModelForms(str(folder / "examples"), [each.name for each in proto.graph.output], False)
    if form == ONNX:
        save_onnx(proto, folder)
        files = {"1": str(folder / "model.onnx")}
        return dataclasses.replace(forms, onnx=OnnxForm(files, [1], dtype=computing_dtype(proto.graph)))
    translation, parameters = translate(proto, examples.batch_of([0])), []
    for each in translation.graph.parameters:
        if each.number is None:
            np.save(file := folder / f"{each.name}.npy", translation.values(each.name))
            each = dataclasses.replace(each, file=str(file))
        parameters.append(each)
    graph = dataclasses.replace(translation.graph, parameters=parameters)
    (folder / "graph.json").write_text(graph.to_json(), "utf-8")
    return dataclasses.replace(forms, graph=GraphForm({"1": str(folder / "graph.json")}, False, has_weights=True))


def one_feed(inputs: Mapping[str, Array]) -> Examples:
    """Returns examples that give the worker these very inputs."""
    return Examples(dict(inputs), {}, np.zeros(1, np.int64))


def write_exposed(case: Case, tensors: Sequence[str], form: str, folder: Path) -> ModelForms:
    """Writes the case's file, with further outputs for these tensors of the original."""
    file = Network.read(case.file)
    twins = dict.fromkeys(case.tensors[name] for name in tensors)
    file.proto.graph.output.extend([file.declaration_of(name) for name in twins if name not in file.outputs])
    return write_forms(file.proto, one_feed(case.inputs()), form, folder)
