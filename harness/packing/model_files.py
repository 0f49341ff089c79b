"""Copies a model into a pack as it ran, and gives the code that runs it from there."""

import dataclasses
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness.contract import quantised
from harness.contract.forms import GRAPH, ModelForms
from harness.contract.graph import Graph
from harness.errors import RigbenchError
from harness.packed.manifest import ADAPTER, HERE, JOB
from harness.packing.code import code_of, is_whole, variable_lines
from harness.packing.inference_file import Part, shipped_part
from harness.packing.repeating import Repeat

# The cache's own list of an entry's files, and the matrices that are saved for the check.
_BOOKKEEPING = ("finished", "contents", quantised.FOLDER)


def pack_model(repeat: Repeat, folder: Path) -> tuple[list[str], list[Part]]:
    """Fills the folder of the model's files. Returns the lines and the parts that define `run` or `make_decoder`."""
    run, ran = repeat.run, repeat.record.metrics.get("model_file")
    # The recipe's code can't know what an adapter of the user's own does.
    has_code = not run.spec.framework.adapter and (repeat.packed is not None or (ran and _takes_own_inputs(repeat)))
    settings = {"model_file": f"model{Path(ran).suffix}" if ran else None} | (repeat.packed or {})
    if has_code and is_whole(lines := code_of(run, repeat.record, in_a_pack=settings), run):
        if repeat.packed is None:
            _copy_file_that_ran(Path(str(ran)), folder, is_cached=Path(str(ran)).is_relative_to(repeat.model.folder))
        return lines, []
    _copy_for_the_adapter(repeat, folder)
    return variable_lines(run), [shipped_part("adapter")]


def _takes_own_inputs(repeat: Repeat) -> bool:
    """Tells whether the file takes the model's inputs as they are. One that was written from the graph may not."""
    file = repeat.job.model and repeat.job.model.onnx
    return not (file and file.is_from_graph) or (repeat.model.form, repeat.job.float_type) == (GRAPH, "float32")


def _copy_file_that_ran(file: Path, folder: Path, *, is_cached: bool) -> None:
    """Copies a model's file, with the weights that lie beside it."""
    shutil.copyfile(file, folder / f"model{file.suffix}")
    for each in file.parent.iterdir() if is_cached else ():
        if each != file and each.name.startswith(f"{file.stem}."):
            # OpenVINO finds its weights by the file's stem, and an ONNX file names its own.
            shutil.copyfile(each, folder / ("model.bin" if file.suffix == ".xml" else each.name))


def _copy_for_the_adapter(repeat: Repeat, folder: Path) -> None:
    """Copies the adapter, its job and all the files that the job names."""
    run, job, home = repeat.run, repeat.job, repeat.model.folder
    assert job.model
    if job.model.module:
        raise RigbenchError(
            f"A PyTorch module can't be packed with the adapter {run.adapter_file}. Use the shipped one."
        )
    adapter = run.files.copy_of(run.adapter_file) if run.adapter_file in run.users_code else run.adapter_file
    shutil.copyfile(adapter, folder / ADAPTER)
    options = [job.options[name] for name, each in run.spec.framework.options.items() if isinstance(each, Path)]
    moved, ran = {str(home): HERE}, Path(repeat.record.metrics.get("model_file", ""))
    # What a language model was converted from is several times its size, and is not read again.
    is_converted = repeat.model.generates and job.converted_folder and ran.is_relative_to(job.converted_folder)
    sources = set(map(Path, _files_of(job.model, home))) if is_converted else set()
    for path in map(Path, [*_files_of(job.model, home), *filter(None, [job.converted_folder]), *options]):
        inside = path.relative_to(home) if path.is_relative_to(home) else Path("given", path.name)
        moved[str(path)] = f"{HERE}/{inside}"
        (folder / inside).parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            left_out = shutil.ignore_patterns(*_BOOKKEEPING, *["*.safetensors"] * (path in sources))
            shutil.copytree(path, folder / inside, ignore=left_out, dirs_exist_ok=True)
        elif path not in sources:
            shutil.copyfile(path, folder / inside)
    choices = repeat.record.kernels and repeat.record.kernels.choices
    kept = dataclasses.replace(
        job,
        model=dataclasses.replace(job.model, examples="", dataset=None),
        adapter_file=f"{HERE}/{ADAPTER}",
        workload_options={},
        copies={},
        scratch_folder="",
        nvml_file=None,
        pack_folder=None,
        # The timings by which kernels were chosen would differ from pack to pack.
        chosen_kernels=[
            {"layers": {name: {"kernel": layer["kernel"]} for name, layer in each["layers"].items()}}
            for each in choices or ()
        ],
    )
    text = json.dumps(kept, default=vars, indent=2)
    for path_here, path_there in moved.items():
        text = text.replace(json.dumps(path_here), json.dumps(path_there))
    (folder / JOB).write_text(text + "\n", encoding="utf-8")


def _files_of(forms: ModelForms, home: Path) -> Iterator[str | Path]:
    yield from filter(None, [forms.hub_folder, forms.gguf_file])
    for file in forms.onnx.files.values() if forms.onnx else ():
        yield from Path(file).parent.glob(f"{Path(file).stem}.*")
    for file in forms.graph.files.values() if forms.graph else ():
        yield file
        parameters = Graph.from_json(Path(file).read_text(encoding="utf-8")).parameters
        yield from (home / each.file for each in parameters if each.file and forms.graph and forms.graph.has_weights)
