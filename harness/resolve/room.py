"""Refuses a point whose model can't fit on this machine, before its download where the hub's metadata show that."""

from pathlib import Path
from typing import TYPE_CHECKING

from harness.config.spec import RunSpec
from harness.contract.forms import GGUF, MODULE, ONNX
from harness.contract.job import QUANTISED, float_type_of
from harness.environments.recipe import Recipe
from harness.frozen import Frozen
from harness.models.model import Model
from harness.models.needs import BITS, NOTABLE_BYTES, NoRoomError, nearest_existing, require_disk, weight_bytes
from harness.stages import Status
from harness.system.cache import Announce
from harness.system.locations import cache_root
from harness.system.text import format_bytes

if TYPE_CHECKING:
    from harness.models.sources.hub_sizes import HubSize

# Some of llama.cpp's types count as int4, and have as little as this share of its bits.
_NARROWEST_SHARE = 0.4


class Room(Frozen):
    """What one point needs of this machine."""

    spec: RunSpec
    recipe: Recipe
    # The one that it will run in, which an option may have chosen.
    dtype: str
    # Whether this machine runs it. Otherwise only the disk is known.
    runs_here: bool
    announce: Announce

    def fetch_if_it_fits(self) -> None:
        """Downloads the files of model.id, and says first what that needs. Raises NoRoomError."""
        if self.spec.model.id:
            from harness.models.sources.hub_files import hub_files

            hub_files(self.spec.model, self.announce, self._require_room)

    def refuse(self, model: Model) -> Status | None:
        """Returns how the point ends, if its model's weights alone are larger than this machine's memory."""
        needed = self._memory_for(model.parameter_count)
        if model.form == GGUF:
            from harness.models.sources.module_source import module_source_of

            # It may run in the file's own types.
            needed = min(needed, Path(module_source_of(model).origin.path).stat().st_size)
        try:
            self._require_memory(model.name, model.parameter_count, needed)
        except NoRoomError as refusal:
            return Status.of(refusal)
        return None

    def _memory_for(self, parameter_count: int) -> int:
        has_own_type = self.dtype == "int4" and self.recipe.dtype_options.keys() & self.spec.framework.options.keys()
        return int(weight_bytes(parameter_count, self.dtype) * (_NARROWEST_SHARE if has_own_type else 1))

    def _require_room(self, size: "HubSize") -> None:
        name, count = Path(self.spec.model.file or str(self.spec.model.id)).name, size.parameter_count
        # Of a single file only the size is known. It runs as it is, or is narrowed from float32 at most.
        memory = self._memory_for(count or (size.file_bytes // 4 if self.spec.model.file else 0))
        self._require_memory(name, count, memory)
        if not size.destination or size.missing_bytes < NOTABLE_BYTES:
            return
        converted = self._converted_bytes(count)
        if len({nearest_existing(each).stat().st_dev for each in (size.destination, cache_root())}) == 1 and converted:
            what, variable = f"{name}, with its conversions,", "HF_HOME and RIGBENCH_CACHE"
            require_disk(size.missing_bytes + converted, size.destination, what, variable)
        require_disk(size.missing_bytes, size.destination, f"The download of {name}", "HF_HOME")
        require_disk(converted, cache_root(), f"Converting {name}", "RIGBENCH_CACHE")
        further = f", and its conversions at least {format_bytes(converted)} more" if converted else ""
        held = f". Its weights need at least {format_bytes(memory)} of memory" if memory else ""
        how = f" in {self.dtype}" if count and memory else ""
        self.announce(f"The download takes {format_bytes(size.missing_bytes)} of disk{further}{held}{how}")

    def _converted_bytes(self, parameter_count: int) -> int:
        """Returns the least that the files on the way to the framework take."""
        if MODULE in self.recipe.forms:
            return 0
        written = [self.dtype] if self.dtype in QUANTISED else []
        if self.recipe.takes == GGUF:
            written.append("float16")
        elif self.recipe.takes == ONNX:
            written.append(float_type_of(self.dtype, mixed=False))
        return sum(weight_bytes(parameter_count, each) for each in written)

    def _require_memory(self, name: str, parameter_count: int, needed: int) -> None:
        # A Mac's GPU shares the host's memory. Any other has its own, whose size its framework finds.
        if needed < NOTABLE_BYTES or not self.runs_here or not (self.spec.device.is_cpu or self._is_on_metal):
            return
        from harness.system.memory import usable_bytes

        if needed > (has := usable_bytes()):
            whose = f"its {_format_parameters(parameter_count)} parameters in {self.dtype}"
            raise NoRoomError(
                f"{name} is too large for this machine: {whose if parameter_count else 'its weights'} need "
                f"{format_bytes(needed)} of memory, and the machine has {format_bytes(has)}. "
                f"{self._remedy(parameter_count, has)}"
            )

    @property
    def _is_on_metal(self) -> bool:
        return self.spec.device.name == "metal"

    def _remedy(self, parameter_count: int, memory: int) -> str:
        narrower = ("bfloat16", "int8", *["int4"] * (self.spec.workload.check == "generation"))
        fewer = [each for each in narrower if BITS[each] < BITS[self.dtype]]
        if not (fitting := [each for each in fewer if 0 < weight_bytes(parameter_count, each) < 0.8 * memory]):
            return f"Use a smaller model{', in fewer bits' * bool(fewer)}, or a machine with more memory."
        offered = [each for each in fitting if each in self.recipe.supports.devices.get(self.spec.device.name, ())]
        dtype, where = (offered[0], "") if offered else (fitting[0], " on a framework that has it")
        size = format_bytes(weight_bytes(parameter_count, dtype))
        return f"Use fewer bits, as with dtype={dtype}{where} ({size}), or a smaller model."


def _format_parameters(count: int) -> str:
    return f"{count / 1e9:,.1f} billion" if count >= 1e9 else f"{count / 1e6:,.0f} million"
