"""Saves a forward pass as a program that needs none of the user's code: exported, or compiled ahead of time."""

from __future__ import annotations

import mmap
import struct
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Mapping

import torch

EXPORTED, COMPILED = "model.pt2", "model.so"
_GNU_STACK, _EXECUTABLE = 0x6474E551, 1
Tensors = Mapping[str, Any]


@dataclass(frozen=True)
class ForwardPass:
    """A function from tensors by name to tensors by name, with inputs like those that it ran on."""

    compute: Callable[[Tensors], Tensors]
    inputs: Tensors
    # Returns the context in which it runs.
    autocast: Callable[[], Any]
    # It holds the weights. A graph has none.
    module: Any = None

    def copies(self) -> dict[str, Any]:
        """Returns inputs that the function may change."""
        return {name: each.clone() for name, each in self.inputs.items()}


class _ByPosition(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives by position the tensors that a forward pass takes and gives by name."""

    def __init__(self, forward: ForwardPass) -> None:
        super().__init__()
        self.module, self._forward = forward.module, forward

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        with self._forward.autocast():
            return tuple(self._forward.compute(dict(zip(self._forward.inputs, tensors))).values())


def _export(forward: ForwardPass, *, any_shape: bool) -> Any:
    examples = tuple(forward.copies().values())
    free = (tuple(dict.fromkeys(range(each.ndim), torch.export.Dim.AUTO) for each in examples),) if any_shape else None
    with torch.no_grad():
        return torch.export.export(_ByPosition(forward), examples, dynamic_shapes=free, strict=False)


def save_exported(forward: ForwardPass, folder: Path) -> None:
    """Writes an exported program, which takes other shapes as far as the module's code allows."""
    program = _export(forward, any_shape=True)
    program.example_inputs = None
    # The rest tells where each operator came from, with paths, source lines and addresses.
    for graph in (each.graph for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)):
        for node in graph.nodes:
            node.meta = {key: value for key, value in node.meta.items() if key in ("val", "unbacked_bindings")}
    torch.export.save(program, folder / EXPORTED)


def save_compiled(forward: ForwardPass, mode: str, folder: Path, scratch: Path) -> None:
    """Writes a library for this CPU and these shapes, by the compiler that torch.compile uses in this mode."""
    settings = {**torch._inductor.list_mode_options(mode), "aot_inductor.enable_line_tables": False}
    program = _export(forward, any_shape=False)
    with torch.no_grad():
        package = torch._inductor.aoti_compile_and_package(
            program, package_path=str(scratch / EXPORTED), inductor_configs=settings
        )
    # The package also holds the C++ source and the compiler's command, and is unpacked anew for each load.
    with zipfile.ZipFile(package) as archive:
        (library,) = (name for name in archive.namelist() if name.endswith(".so"))
        Path(archive.extract(library, scratch)).replace(folder / COMPILED)
    _clear_executable_stack(folder / COMPILED)


def _clear_executable_stack(library: Path) -> None:
    """Clears a flag for which glibc 2.41 refuses a library. The linker sets it for the assembly of the weights."""
    with library.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as content:
        magic, start, size, count = struct.unpack_from("<4s28xQ14xHH", content)
        for place in range(start, start + size * count, size) if magic == b"\x7fELF" else ():
            kind, flags = struct.unpack_from("<II", content, place)
            if kind == _GNU_STACK:
                struct.pack_into("<I", content, place + 4, flags & ~_EXECUTABLE)
