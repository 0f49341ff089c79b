"""A user's ONNX file as a Model."""

import contextlib
import math
from pathlib import Path

import numpy as np
import onnx
from onnx import version_converter

from harness.config.spec import ModelSpec
from harness.contract.forms import ONNX, RANDOM_NUMBERS
from harness.contract.graph import Graph
from harness.contract.tensors import Array
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.models import onnx_facts
from harness.models.data.arrays import UsersData, examples_axis, read_expected, read_input_arrays
from harness.models.data.encoded import fit_encoded
from harness.models.data.scoring import plan_scoring
from harness.models.model import (
    MOST_VALUES,
    Batching,
    Dependencies,
    LayerCounts,
    Model,
    ModelData,
    OutputFacts,
    Translation,
    UnsupportedOpsError,
    batch_axes_of,
    cache_folder,
    may_be_a_padding_mask,
    size_of,
)
from harness.models.sources.hub_files import configs_in
from harness.models.sources.onnx_file import parse_onnx, read_onnx
from harness.models.sources.rebatching import free_batch, keeps_examples_apart
from harness.models.sources.signature import Signature, declared_shape, format_shapes, read_signature, tensor_dtype
from harness.models.sources.synthetic_inputs import SyntheticInputs
from harness.models.translate.export import save_onnx
from harness.models.translate.lowering import IndexBeyondError, lower
from harness.records.older_formats import hashed_shapes
from harness.system.cache import fill_once
from harness.system.hashing import hash_data
from harness.system.users_files import CachedFiles, UsersFiles

# The oldest that ONNX Runtime loads, and the one that an older file is converted to.
_OLDEST_OPSET, _PLAIN_OPSET = 7, 13


def describe_file(
    spec: ModelSpec, files: UsersFiles, encoded: UsersData | None = None, home: Path | None = None
) -> Model:
    """Describes an ONNX file at the sizes that the user asks for, and puts its one copy into the cache.

    `encoded` holds model.input if that is no arrays, and `home` is the folder of the model's config.
    """
    assert spec.path
    proto, external_files = read_onnx(spec.path, files)
    names = [each.name for each in onnx_facts.fed_inputs(proto.graph)]
    if not names:
        raise UsageError(f"{spec.path} has no input, so there is nothing to run it on. Export it with its inputs.")
    if encoded:
        declared = {each.name: declared_shape(each) for each in onnx_facts.fed_inputs(proto.graph)}
        data: UsersData | None = fit_encoded(encoded, declared, spec.dims)
    else:
        data = read_input_arrays(spec, names, files) if spec.input else None
    given = data.arrays() if data else {}
    signature = read_signature(proto.graph, spec, given)
    if large := [name for name, each in signature.inputs.items() if math.prod(each.shape) > MOST_VALUES]:
        shape = list(signature.inputs[large[0]].shape)
        raise UsageError(
            f"{large[0]} {shape} has more than {MOST_VALUES:,} values, the most for one tensor. Give smaller sizes."
        )
    graph, unsupported_ops = _try_translation(spec, proto, signature)
    sizes = {name: math.prod(shape) for name, shape in graph.output_shapes.items()} if graph else {}
    shapes = graph.output_shapes if graph else {each.name: declared_shape(each) for each in proto.graph.output}
    table_sizes = {name: size for name in names if (size := onnx_facts.table_size(proto.graph, name))}
    source = OnnxSource(
        spec=spec,
        files=files,
        users_data=data,
        identity=hash_data([files.sha256(each) for each in (spec.path, *external_files)]),
        signature=signature,
        output_sizes={each.name: sizes.get(each.name) for each in proto.graph.output},
        text_outputs=frozenset(each.name for each in proto.graph.output if tensor_dtype(each) == "str"),
        output_axes=_declared_batch_axes(proto.graph, signature),
        table_sizes=table_sizes,
        needs_newer_opset=graph is None and onnx_facts.standard_opset(proto) < _OLDEST_OPSET,
    )
    # This finds what is wrong with the user's data before anything is built.
    if data:
        data.require_valid(signature.inputs, table_sizes)
    if spec.expected:
        source.data(0)
    synthetic, outputs = tuple(name for name in names if name not in given), _output_facts(proto.graph, signature)
    scoring = plan_scoring(data, signature.inputs, outputs, shapes, *configs_in(home)) if data else None
    hashes = [files.sha256(spec.path), *([data.sha256] if data else [])]
    hashes += [files.sha256(each) for each in (spec.expected, *external_files) if each]
    hashes += [hash_data(scoring.chosen)] if scoring and scoring.chosen else []
    model = Model(
        name=spec.name,
        form=ONNX,
        source_format="onnx",
        opset=onnx_facts.standard_opset(proto),
        producer=f"{proto.producer_name} {proto.producer_version}".strip() or None,
        inputs=signature.inputs,
        outputs=outputs,
        dims=signature.dims,
        fixed_batch=signature.fixed_batch,
        dtype=onnx_facts.computing_dtype(proto.graph),
        parameter_count=graph.parameter_count if graph else onnx_facts.stored_values(proto.graph),
        sha256=hash_data(
            [hashed_shapes([each.as_dict() for each in signature.inputs.values()], len(proto.graph.output)), *hashes]
        ),
        layer_counts=LayerCounts.of(node.op_type for body in onnx_facts.every_graph(proto.graph) for node in body.node),
        graph_size=size_of(graph) if graph else None,
        unsupported_ops=unsupported_ops,
        source=source,
        original=_describe_original(spec, signature, len(proto.graph.output), files, encoded),
        scoring=scoring,
        dependencies=Dependencies(files={str(each): files.sha256(each) for each in external_files} or None),
        # A tokenizer's mask is known to mean that.
        zeros_mark_padding=bool(encoded),
        synthetic_inputs=synthetic,
        work_deciding_inputs=tuple(name for name in synthetic if onnx_facts.values_decide_work(proto.graph, {name})),
    )
    source.cached_file(proto)
    return model


def first_input(path: Path) -> tuple[list[int | str] | None, str]:
    """Returns the shape and the type that a file declares for its first input."""
    inputs = onnx_facts.fed_inputs(parse_onnx(path).graph)
    return (declared_shape(inputs[0]), str(tensor_dtype(inputs[0]))) if inputs else (None, "")


def _try_translation(spec: ModelSpec, proto: onnx.ModelProto, signature: Signature) -> tuple[Graph | None, str | None]:
    """Returns the file's neutral graph, or else what keeps it from having one."""
    if any(0 in each.shape for each in signature.inputs.values()):
        return None, "an empty input"
    try:
        return lower(proto, signature.inputs, signature.fixed_batch or 1).graph, None
    except UnsupportedOpsError as unsupported:
        return None, str(unsupported)
    except ValueError as error:
        if not isinstance(error.__cause__, IndexBeyondError) and _onnx_accepts_the_sizes(proto, signature):
            return None, f"a form that the translation can't follow ({error})"
        shapes = format_shapes({name: list(each.shape) for name, each in signature.inputs.items()})
        raise UsageError(
            f"{spec.path} can't take an input of the shape {shapes}: {error}. "
            "Check the sizes, or export the model again."
        ) from None


def _onnx_accepts_the_sizes(proto: onnx.ModelProto, signature: Signature) -> bool:
    sized = onnx.ModelProto()
    sized.CopyFrom(proto)
    for each in onnx_facts.fed_inputs(sized.graph):
        kind, shape = each.type.tensor_type.elem_type, signature.inputs[each.name].shape
        each.CopyFrom(onnx.helper.make_tensor_value_info(each.name, kind, shape))
    try:
        onnx.shape_inference.infer_shapes(sized, strict_mode=True, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return False
    return True


def _declared_batch_axes(graph: onnx.GraphProto, signature: Signature) -> dict[str, int]:
    """Returns the batch's axis in each output that names the same dimension as an input's batch."""
    names = {
        shape[axis]
        for each in onnx_facts.fed_inputs(graph)
        if (axis := signature.inputs[each.name].batch_axis) is not None and (shape := declared_shape(each))
    }
    return {
        each.name: axis
        for each in graph.output
        for axis, size in enumerate(declared_shape(each) or [])
        if isinstance(size, str) and size in names
    }


def _output_facts(graph: onnx.GraphProto, signature: Signature) -> dict[str, OutputFacts]:
    random, sigmoids = onnx_facts.random_values(graph), onnx_facts.sigmoid_values(graph)
    # A classifier's list of maps is compared as a matrix.
    maps = {node.output[0] for node in graph.node if node.op_type == "ZipMap"}
    fed = onnx_facts.fed_inputs(graph)
    masks = [each for each in fed if may_be_a_padding_mask(each.name, signature.inputs[each.name])]

    def mask_of(output: onnx.ValueInfoProto) -> str | None:
        """Names the output's mask. A matrix has one only if the file says so: its features may equal its positions."""
        shape = declared_shape(output)
        for mask in masks:
            if shape is None or len(shape) > 2 or (shape == declared_shape(mask) and isinstance(shape[1], str)):
                return mask.name
        return None

    return {
        # A file need not declare the type of an output.
        each.name: OutputFacts(
            tensor_dtype(each) or (None if each.type.WhichOneof("value") and each.name not in maps else "float32"),
            mask_of(each),
            RANDOM_NUMBERS if each.name in random else None,
            each.name in sigmoids,
        )
        for each in graph.output
    }


def _describe_original(
    spec: ModelSpec, signature: Signature, output_count: int, files: UsersFiles, encoded: UsersData | None
) -> Model | None:
    """Describes the file that `model.reference` names."""
    if not spec.reference:
        return None
    unlabelled = spec.replace(path=spec.reference, reference=None, expected=None, label_column="none")
    original = describe_file(unlabelled, files, encoded and encoded.replace(labels=None))
    ours, theirs = (
        {
            name: ["batch" if axis == each.batch_axis else size for axis, size in enumerate(each.shape)]
            for name, each in inputs.items()
        }
        for inputs in (signature.inputs, original.inputs)
    )
    if ours != theirs or output_count != len(original.outputs):
        raise UsageError(
            f"model.reference: {spec.reference} takes {format_shapes(theirs)} and has {len(original.outputs)} outputs, "
            f"but {spec.path} takes {format_shapes(ours)} and has {output_count}. "
            "Give the file that this one was made from."
        )
    return original


class OnnxSource(Frozen, kw_only=True):
    """A user's ONNX file. It is read again when it is needed, so that a sweep over many models holds none of them."""

    spec: ModelSpec
    files: UsersFiles
    users_data: UsersData | None
    identity: str
    signature: Signature
    # At the file's own batch size. None where the translation doesn't give the size.
    output_sizes: dict[str, int | None]
    output_axes: dict[str, int]
    text_outputs: frozenset[str]
    table_sizes: dict[str, int]
    # Only as a last resort, since ONNX's converter gets old broadcasting wrong.
    needs_newer_opset: bool

    def data(self, seed: int) -> ModelData:
        data, inputs = self.users_data, self.signature.inputs
        checked, count = (data.checked(inputs), data.count(inputs)) if data else ([], 0)
        given = data.read(checked, inputs, self.table_sizes) if data else {}
        synthesised, fixed_batch = SyntheticInputs(inputs, self.table_sizes, seed), self.signature.fixed_batch or 1
        examples = synthesised.examples(given, max(1, (next(iter(self.output_sizes.values())) or 1) // fixed_batch))
        expected, axes = self._expected(given, count, is_batched=bool(examples.batch_axes))
        return ModelData(
            examples,
            {name: np.take(each, checked, axes[name]) if name in axes else each for name, each in expected.items()},
            axes,
            synthesised.batch(fixed_batch) if given or len(examples.labels) == 1 else {},
        )

    def _expected(
        self, given: dict[str, Array], count: int, *, is_batched: bool
    ) -> tuple[dict[str, Array], dict[str, int]]:
        """Reads `model.expected`, and returns its arrays with the axis that holds each one's examples."""
        if not (path := self.spec.expected):
            return {}, {}
        if absent := [name for name in self.signature.inputs if name not in given]:
            raise UsageError(f"model.expected needs model.input, with the {absent[0]} that gives those outputs.")
        expected, axes = read_expected(path, list(self.output_sizes), self.files), {}
        for name, array in list(expected.items()):
            if (array.dtype.kind in "US") != (name in self.text_outputs):
                kind = "text" if name in self.text_outputs else "numbers"
                raise UsageError(
                    f"model.expected: {path} holds {array.dtype} values, but {name} is {kind}. Give those."
                )
            if is_batched:
                if count == 1 and array.shape[:1] != (1,) and name not in self.output_axes:
                    array = expected[name] = array[None]
                axes[name] = examples_axis(path, name, array, count, self.output_axes.get(name))
            size, fixed_batch = self.output_sizes[name], self.signature.fixed_batch or 1
            if size and size * count != array.size * fixed_batch:
                raise UsageError(
                    f"model.expected: {path} has {array.size // count} values for each example, but the model's "
                    f"output {name} has {size // fixed_batch}. Give that output."
                )
        return expected, axes

    def smallest(self, seed: int) -> tuple[Translation, Batching]:
        inputs, fixed_batch = self.signature.inputs, self.signature.fixed_batch or 1
        proto = self._read()
        own = lower(proto, inputs, fixed_batch)
        if any(each.batch_axis != 0 for each in inputs.values()) or not keeps_examples_apart(own.graph, fixed_batch):
            return own, Batching(batch_scalable=False)
        # The file may work out its shapes from the batch, or have it baked in. Another batch shows if that matters.
        other = 3 * fixed_batch
        try:
            agrees = lower(self._free_batch(proto), inputs, other).graph == own.graph.stretched(other, fixed_batch)
        except (UnsupportedOpsError, ValueError):
            agrees = False
        if not (agrees or self.signature.fixed_batch):
            return own, Batching(batch_scalable=False)
        return own.replace(graph=own.graph.stretched(1, fixed_batch)), Batching(True, file_follows=agrees)

    def translation(self, batch: int) -> Translation:
        try:
            proto = self._read() if batch == self.signature.fixed_batch else self._free_batch(self._read())
            return lower(proto, self.signature.inputs, batch)
        except ValueError as error:
            raise UnsupportedOpsError(f"a form that fails at batch {batch} ({error})") from None

    def cached_file(self, proto: onnx.ModelProto | None = None) -> Path:
        """Returns the cache's one copy of the file. If that is missing, it is written from `proto` or the original."""
        path = self.spec.path
        assert path
        if isinstance(self.files, CachedFiles):
            return path

        def fill(folder: Path) -> None:
            if proto is None:
                self.files.require_unchanged(path)
            model = read_onnx(path, self.files)[0] if proto is None else proto
            # Exporters stamp the newest IR version whether or not they use it, and older runtimes refuse that.
            needed = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
            model.ir_version = min(model.ir_version, max(needed, 8))
            save_onnx(model, folder)

        return fill_once(cache_folder(self.spec.name, self.identity) / "original", fill) / "model.onnx"

    def needs_edits(self, batch: int) -> bool:
        """Tells whether the file must be changed before a runtime can take it at this batch."""
        return self.needs_newer_opset or self.signature.fixed_batch not in (None, batch)

    def edited(self, batch: int) -> onnx.ModelProto:
        """Returns the model as a runtime can take it at this batch."""
        proto = self._read()
        if self.needs_newer_opset:
            # The converter has no exception of its own.
            with contextlib.suppress(Exception):
                proto = version_converter.convert_version(proto, _PLAIN_OPSET)
        return proto if batch == self.signature.fixed_batch else self._free_batch(proto)

    def _read(self) -> onnx.ModelProto:
        return read_onnx(self.cached_file(), CachedFiles())[0]

    def _free_batch(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        if self.signature.fixed_batch:
            free_batch(proto, batch_axes_of(self.signature.inputs), self.signature.fixed_batch)
        return proto
