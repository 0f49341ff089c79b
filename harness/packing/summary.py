"""What `pack` says of a finished pack, as text and as data."""

from pathlib import Path
from typing import Any

from harness.frozen import Frozen
from harness.packed.manifest import Manifest
from harness.packing.instructions import example_input, needs_of
from harness.report.formats.terminal import paragraph
from harness.report.text import shell_word
from harness.system.text import format_bytes


class Packed(Frozen):
    """A pack that has been delivered."""

    folder: Path
    manifest: Manifest
    size_bytes: int
    # What its user must know beyond the manifest.
    remarks: list[str]
    # Whether `run check` has passed here. It can't for another platform.
    is_checked: bool

    @property
    def text(self) -> str:
        """What `pack` prints."""
        manifest, run = self.manifest, shell_word(str(self.folder / "run"))
        checked = "Its own check passes here." if self.is_checked else "Its code gives the run's answers here."
        summary = f"Packed {manifest.title}, into {self.folder} ({format_bytes(self.size_bytes)}). {checked}"
        commands = f"  {run} check\n  {run} predict {example_input(manifest)}\n"
        return f"{paragraph(' '.join([summary, needs_of(manifest), *self.remarks]))}\n\n{commands}"

    @property
    def data(self) -> dict[str, Any]:
        """What `pack --json` prints."""
        facts = {name: getattr(self.manifest, name) for name in ("title", "target", "system_version", "instructions")}
        facts |= {"takes": self.manifest.kind or "arrays", "checked_here": self.is_checked, "notes": self.remarks}
        return {"folder": str(self.folder), "bytes": self.size_bytes, **facts}
