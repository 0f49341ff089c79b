"""The conversions that make one form of a model from another, and the route from a model to a framework.

Each does its work through `FormRequest.supervised`, so it runs under a budget, and only if the cache lacks its result.
"""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.config.spec import DtypeSpec
from harness.contract.forms import GGUF, GRAPH, HUB, MODULE, ONNX, GraphForm, ModelForms, OnnxForm
from harness.errors import UnsupportedError
from harness.frozen import Frozen
from harness.models.model import Model
from harness.models.stored import StoredModel


class FormRequest(Frozen):
    """What a run needs of a model: a form of it, at some batches and in some dtype."""

    model: Model
    # The form at the end of the route.
    form: str
    batches: Sequence[int]
    dtype: DtypeSpec
    # Calls a function with the stored model and the further arguments, under the run's budget.
    supervised: Callable[..., ModelForms]
    announce: Callable[[str], None]
    # The framework's own convert_hf_to_gguf.py.
    gguf_converter: Path | None = None
    device: str = "cpu"


class Conversion(NamedTuple):
    """One step from a form to another."""

    name: str
    source: str
    target: str
    convert: Callable[[FormRequest], ModelForms]


Route = tuple[Conversion, ...]


def _examples_alone(stored: StoredModel, keeps_examples_apart: bool) -> ModelForms:
    dataset = stored.model.scoring.dataset if stored.model.scoring else None
    return ModelForms(str(stored.examples), list(stored.model.outputs), keeps_examples_apart, dataset=dataset)


def _graph_forms(stored: StoredModel, batches: Sequence[int], with_weights: bool) -> ModelForms:
    scalable = stored.batching.batch_scalable
    files = {str(batch): str(stored.graph_file(batch)) for batch in ([1] if scalable else batches)}
    for batch in batches if with_weights else ():
        stored.write_weights(batch)
    return dataclasses.replace(_examples_alone(stored, scalable), graph=GraphForm(files, scalable, with_weights))


def _as_graph(wanted: FormRequest) -> ModelForms:
    """Writes the neutral graph, with its weights if the framework takes it."""
    return wanted.supervised(_graph_forms, wanted.batches, wanted.form == GRAPH)


def _written_forms(stored: StoredModel, batches: Sequence[int], dtype: str) -> ModelForms:
    scalable = stored.batching.batch_scalable

    def fill(batch: int, folder: Path) -> None:
        from harness.contract.model_files import cast_parameter
        from harness.models.translate.export import export, save_onnx

        graph, read = stored.graph(1 if scalable else batch), stored.parameter_reader(batch)
        proto = export(graph, lambda each: cast_parameter(read(each), each, dtype), dtype, batch_scalable=scalable)
        save_onnx(proto, folder)

    def file_for(batch: int) -> str:
        made_from = [stored.graph_file(batch).parent.name, dtype]
        return str(stored.entry("onnx", made_from, functools.partial(fill, batch)) / "model.onnx")

    onnx = OnnxForm({str(batch): file_for(batch) for batch in batches}, [] if scalable else list(batches), True)
    return dataclasses.replace(_graph_forms(stored, batches, with_weights=False), onnx=onnx)


def _write_onnx(wanted: FormRequest) -> ModelForms:
    """Writes the neutral graph as an ONNX file, in the run's type of float."""
    return wanted.supervised(_written_forms, wanted.batches, wanted.dtype.float_type)


def _users_file_forms(stored: StoredModel, batches: Sequence[int]) -> ModelForms:
    """Returns the cached ONNX file for each batch, as an edited copy where the batch needs one."""
    from harness.models.sources.onnx_model import OnnxSource
    from harness.models.translate.export import save_onnx

    model, source, batching = stored.model, stored.model.source, stored.batching
    assert isinstance(source, OnnxSource)
    if model.changes_fixed_batch(batches) and not batching.file_follows:
        raise UnsupportedError("its batch is fixed")

    def file_for(batch: int) -> Path:
        if not source.needs_edits(batch):
            return source.cached_file()
        freed_axes = None if batch == model.fixed_batch else [each.batch_axis for each in model.inputs.values()]
        return stored.entry("onnx", freed_axes, lambda folder: save_onnx(source.edited(batch), folder)) / "model.onnx"

    files = {str(batch): str(file_for(batch)) for batch in batches}
    onnx = OnnxForm(files, [model.fixed_batch] if model.fixed_batch else [], dtype=model.dtype)
    # The graph only tells the layers here, so none is translated for a particular batch.
    forms = _examples_alone(stored, False) if model.unsupported_ops else _graph_forms(stored, [], with_weights=False)
    return dataclasses.replace(forms, onnx=onnx)


def _as_users_file(wanted: FormRequest) -> ModelForms:
    """Gives the user's ONNX file, with its batch freed if need be. Raises UnsupportedError if it won't do."""
    if wanted.model.dtype not in (None, wanted.dtype.name, wanted.dtype.float_type):
        raise UnsupportedError(f"it computes in {wanted.model.dtype}")
    return wanted.supervised(_users_file_forms, wanted.batches)


def _as_module(wanted: FormRequest) -> ModelForms:
    """Gives the PyTorch module, as the way to build it."""
    from harness.models.sources.module_source import module_source_of

    source = module_source_of(wanted.model)
    forms = wanted.supervised(_examples_alone, source.description.keeps_examples_apart)
    return dataclasses.replace(forms, module=source.origin)


def _export(wanted: FormRequest) -> ModelForms:
    """Exports the module to ONNX. That runs in PyTorch's Python, under a budget of its own."""
    from harness.models.sources.module_source import module_source_of

    dtype = wanted.dtype.float_type if wanted.form == ONNX else "float32"
    file = str(module_source_of(wanted.model).export(dtype, wanted.announce))
    onnx = OnnxForm(dict.fromkeys(map(str, wanted.batches), file), [], dtype=dtype)
    return dataclasses.replace(_as_module(wanted), module=None, onnx=onnx)


def _build_graph(wanted: FormRequest) -> ModelForms:
    """Has onnxruntime-genai's model builder write a language model as an ONNX file."""
    from harness.models.sources.model_builder import build_graph

    dtype = wanted.dtype.float_type if wanted.device == "cuda" else "float32"
    file = str(build_graph(wanted.model, dtype, wanted.announce))
    onnx = OnnxForm(dict.fromkeys(map(str, wanted.batches), file), [], dtype=dtype)
    return dataclasses.replace(_as_module(wanted), module=None, onnx=onnx)


def _link_hub_folder(wanted: FormRequest) -> ModelForms:
    """Gives a hub model as a folder that other tools can read."""
    from harness.models.sources.hub_forms import hub_folder

    return dataclasses.replace(_as_module(wanted), module=None, hub_folder=str(hub_folder(wanted.model)))


def _convert_to_gguf(wanted: FormRequest) -> ModelForms:
    """Has llama.cpp's converter write a hub model as a GGUF file, with its weights as they are."""
    from harness.models.sources.hub_forms import gguf_file

    file = gguf_file(wanted.model, wanted.gguf_converter, wanted.announce)
    return dataclasses.replace(_as_module(wanted), module=None, gguf_file=str(file))


def _as_users_gguf(wanted: FormRequest) -> ModelForms:
    """Gives the user's GGUF file where it lies, since a copy would take gigabytes."""
    forms = _as_module(wanted)
    assert forms.module
    return dataclasses.replace(forms, module=None, gguf_file=forms.module.path)


EXPORT = Conversion("export", MODULE, ONNX, _export)
TRANSLATE = Conversion("translate", ONNX, GRAPH, _as_graph)
WRITE = Conversion("write", GRAPH, ONNX, _write_onnx)
LINK = Conversion("link", MODULE, HUB, _link_hub_folder)
TO_GGUF = Conversion("convert_hf_to_gguf", HUB, GGUF, _convert_to_gguf)
CONVERSIONS = (EXPORT, TRANSLATE, WRITE, LINK, TO_GGUF)
# It takes the export's place for a model that has the builder's environment.
BUILD = Conversion("genai_builder", MODULE, ONNX, _build_graph)
# By form: what gives a model that needs no conversion.
_AS_GIVEN = {GRAPH: _as_graph, ONNX: _as_users_file, MODULE: _as_module, GGUF: _as_users_gguf}


def find_route(source: str, targets: Collection[str]) -> Route:
    """Returns the fewest conversions from a model's form to one that a framework takes, or none if there is no way."""
    routes: dict[str, Route] = {source: ()}
    while not (reached := [route for form, route in routes.items() if form in targets]):
        further = {each.target: (*routes[each.source], each) for each in CONVERSIONS if each.source in routes}
        if further.keys() <= routes.keys():
            return ()
        routes = further | routes
    return min(reached, key=len)


def follow_route(route: Route, wanted: FormRequest) -> ModelForms:
    """Carries out each conversion in turn, and returns the forms that the last one made."""
    return [each.convert(wanted) for each in route][-1] if route else _AS_GIVEN[wanted.form](wanted)
