"""Reads a user's ONNX file, and says clearly what is wrong with it."""

from pathlib import Path

import onnx
from onnx import external_data_helper, numpy_helper

from harness.errors import UsageError
from harness.models.onnx_facts import every_graph
from harness.system.users_files import UsersFiles


def read_onnx(path: Path, files: UsersFiles) -> tuple[onnx.ModelProto, list[Path]]:
    """Returns the model with all its weights, and the other files that those came from."""
    files.pin(path)
    proto = parse_onnx(path)
    external_files = _load_external_data(proto, path, files)
    for file in (path, *external_files):
        files.require_unchanged(file)
    return proto, external_files


def parse_onnx(path: Path) -> onnx.ModelProto:
    """Returns the model without its external data."""
    with path.open("rb") as stream:
        start = stream.read(64)
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(path.read_bytes())
    except MemoryError:
        raise
    except Exception as error:
        if "alloc" in str(error).lower():
            raise
        # Protobuf's implementations raise different types.
        proto = onnx.ModelProto()
    if proto.graph.output and proto.opset_import:
        return proto
    if start.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`.")
    # A model opens with field 1, its IR version, which is a small number.
    if len(start) > 1 and start[0] == 8 and 0 < start[1] < 32:
        raise UsageError(f"{path} starts like an ONNX model, but is cut short or damaged. Download or export it again.")
    raise UsageError(f"{path} is not an ONNX model. Export the model to ONNX, and name that file.")


def _external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    graphs = list(every_graph(proto.graph))
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [each.t for graph in graphs for node in graph.node for each in node.attribute]
    return list(filter(external_data_helper.uses_external_data, tensors))


def external_locations(path: Path) -> list[str]:
    """Lists the files beside a model that hold its weights."""
    tensors = _external_tensors(parse_onnx(path))
    return sorted({entry.value for each in tensors for entry in each.external_data if entry.key == "location"})


def _load_external_data(proto: onnx.ModelProto, path: Path, files: UsersFiles) -> list[Path]:
    found = set()
    for tensor in _external_tensors(proto):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = Path(entries.get("location", ""))
        file = path.parent / location
        if location.is_absolute() or ".." in location.parts:
            raise UsageError(f"{path} takes weights from outside its own folder ({location}). Export it again.")
        try:
            files.pin(file)
            with file.open("rb") as stream:
                stream.seek(int(entries.get("offset", 0)))
                tensor.raw_data = stream.read(int(entries.get("length", -1)))
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
            numpy_helper.to_array(tensor)
        except OSError as error:
            raise UsageError(
                f"{path} keeps its weights in the external data file {file}, which can't be read ({error.strerror}). "
                "Put that file beside the model."
            ) from None
        except ValueError:
            raise UsageError(f"The external data file {file} is cut short. Download or export it again.") from None
        found.add(file)
    return sorted(found)
