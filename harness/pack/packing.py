"""The stages of packing a run, in order.

    repeat    repeating.py     the run takes one more step here, and must pass its check again
    model     model_files.py   the model's files go in, and code.py gives the runtime's code for them
    contents  contents.py      inference.py gets the way from an example to its answer, and the examples go in
    runtime   runtime.py       Python and the packages that this code imports go in, and are mended
    prove     proof.py         the pack's own Python must give the run's inputs and answers
    finish    privacy.py       the record and the licences go in, and nothing may reach outside or tell of this machine
    deliver   delivery.py      the folder appears in one step
"""

import json
import shutil
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from harness.environments.environment import Environment
from harness.environments.lock import Lock
from harness.environments.selection import select
from harness.environments.targets import Target
from harness.environments.variables import thread_variables
from harness.errors import RigbenchError
from harness.frozen import Frozen
from harness.pack import privacy
from harness.pack.additions import obtain_additions
from harness.pack.code import variables_of
from harness.pack.contents import Contents, describe_pack, title_of, write_forward, write_generation, write_inference
from harness.pack.delivery import deliver, normalise
from harness.pack.encoders import light_encoder
from harness.pack.instructions import example_input, needs_of, write_instructions
from harness.pack.licences import write_licences
from harness.pack.model_files import pack_model
from harness.pack.packages import Package, installed_packages, needed_packages
from harness.pack.proof import EncodingError, bare_variables, prove
from harness.pack.repeating import Repeat, repeat_run
from harness.pack.runtime import compile_modules, copy_runtime, require_self_contained
from harness.pack.support import copy_support, imports_in, own_sources
from harness.pack.targets import environment_for, stand_in_for
from harness.pack.tokenizer import language_tokenizer
from harness.packed.manifest import EXAMPLES, MODEL, PYTHON, SUPPORT, Manifest
from harness.records.record import Record
from harness.report.formats.terminal import paragraph
from harness.report.text import shell_word
from harness.system.text import format_bytes
from harness.stages import Built
from harness.system.cache import Announce, scratch_folder, sizes_in
from harness.system.supervise import run_tool


class PackRequest(Frozen):
    """A stored run that is to be packed, and how."""

    # The run as it is repeated on this machine.
    built: Built
    # The stored run's folder and record, and its lock if that is the target's.
    stored: Path
    record: Record
    lock: Lock | None
    target: Target
    folder: Path
    takes_users_examples: bool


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


def pack_run(asked: PackRequest, announce: Announce) -> Packed:
    """Makes the pack, proves it and delivers it. Raises RigbenchError, and then leaves nothing behind."""
    environment = environment_for(asked.built, asked.target, asked.lock, announce)
    stand_in = stand_in_for(asked.built, environment, announce)
    with scratch_folder() as scratch:
        packer = _Packer(asked, environment, stand_in, scratch, announce)
        packed = packer.make()
        deliver(packer.pack, asked.folder)
    return packed


class _Packer:
    """Makes one pack in a scratch folder. `stand_in` is the environment itself, unless that can't run here."""

    def __init__(
        self, asked: PackRequest, environment: Environment, stand_in: Environment, scratch: Path, announce: Announce
    ) -> None:
        assert environment.lock
        self._asked, self._run, self._scratch, self._announce = asked, asked.built.planned, scratch, announce
        self._environment, self._stand_in, self._lock = environment, stand_in, environment.lock
        self._variables = thread_variables(self._run.request.threads) | variables_of(self._run)
        self._private = privacy.private_folders(self._run, asked.stored)
        self._remarks: list[str] = []
        self.pack = scratch / "pack"

    def make(self) -> Packed:
        (self.pack / MODEL).mkdir(parents=True)
        self._announce("Checking the run's answers again")
        repeat = repeat_run(self._asked.built, self._asked.record, self.pack / MODEL, self._new_folder("run"), self._announce)
        self._runtime = pack_model(repeat, self.pack / MODEL)
        privacy.blank_paths(self.pack / MODEL, self._private)
        contents = self._write_contents(repeat, self._light_contents(repeat))
        try:
            packages, modules = self._prove(repeat, contents)
        except EncodingError as failure:
            self._remarks.append(f"It takes only arrays. {failure}")
            packages, modules = self._prove(repeat, contents := self._write_contents(repeat, self._array_contents(repeat)))
        if self._environment is not self._stand_in:
            packages, modules = self._fill_runtime(self._environment, contents), self._leave_untried(modules)
        if self._stand_in.python_version and self._stand_in.python_version.startswith(f"{self._lock.python}."):
            compile_modules(self._stand_in.python, modules, self.pack, self._scratch)
        return self._finish(packages)

    def _new_folder(self, name: str) -> Path:
        shutil.rmtree(folder := self._scratch / name, ignore_errors=True)
        folder.mkdir()
        return folder

    def _light_contents(self, repeat: Repeat) -> Contents:
        """Writes the examples and the encoder for texts, images or sounds, if light libraries can read those."""
        takes_users, _ = self._asked.takes_users_examples, self._new_folder(f"pack/{EXAMPLES}")
        assert repeat.prepared.forms
        if repeat.model.generates:
            if not isinstance(found := language_tokenizer(self._run, self._announce), str):
                return write_generation(repeat, found, self.pack, takes_users=takes_users)
        else:
            has_free_length = bool(repeat.prepared.forms.original_onnx or repeat.prepared.forms.module)
            if not isinstance(found := light_encoder(self._run, has_free_length, self._announce), str):
                return write_forward(repeat, found, self.pack, takes_users=takes_users)
        self._remarks.append(f"It takes only arrays. {found}")
        return self._array_contents(repeat)

    def _array_contents(self, repeat: Repeat) -> Contents:
        self._new_folder(f"pack/{EXAMPLES}")
        write = write_generation if repeat.model.generates else write_forward
        return write(repeat, None, self.pack, takes_users=self._asked.takes_users_examples)

    def _write_contents(self, repeat: Repeat, contents: Contents) -> Contents:
        write_inference(repeat, title_of(repeat, self._lock), self._runtime, contents, self.pack)
        describe_pack(repeat, self._asked.record, self._lock, contents, self.pack).write(self.pack)
        copy_support(self.pack)
        return contents

    def _prove(self, repeat: Repeat, contents: Contents) -> tuple[list[Package], list[Path]]:
        packages = self._fill_runtime(self._stand_in, contents)
        self._announce("Holding the pack's answers against the run's")
        modules = prove(repeat, self.pack, contents.encodings, self._variables, self._new_folder("proof"))
        return packages, [*modules, *(self.pack / SUPPORT).rglob("*.py")]

    def _fill_runtime(self, environment: Environment, contents: Contents) -> list[Package]:
        """Copies the packages of an environment that the pack's code needs, and returns them."""
        run, lock = self._run, environment.lock
        assert lock
        target, layers = Target.named(lock.target), environment.project.layers if environment.project else ()
        prefixes = [*layers, *environment.prefixes]
        present = {each.name for each in installed_packages(prefixes)}
        prefixes.append(obtain_additions(lock, contents.requirements, present, self._announce))
        self._announce(f"Copying Python {lock.python} and {run.recipe.title} {lock.version} for {target}")
        own = select(run.recipe, target, lock.version, run.spec.device.name).wheels
        wanted = [each for each in own if Requirement(each).name not in run.recipe.packs_without]
        wanted += [*contents.requirements, *run.recipe.package, *(run.spec.framework.packages or ())]
        modules = {each.partition(".")[0] for each in imports_in(own_sources(self.pack), only_at_the_top=True)}
        packages = needed_packages(installed_packages(prefixes), wanted, {"numpy", *modules}, target, lock.python)
        shutil.rmtree(self.pack / PYTHON, ignore_errors=True)
        copy_runtime(packages, run.recipe, self.pack)
        return packages

    def _leave_untried(self, modules: list[Path]) -> list[Path]:
        self._remarks.append(f"It has not run on {self._lock.target}: `run check` there is what proves it.")
        return modules

    def _finish(self, packages: list[Package]) -> Packed:
        asked, manifest = self._asked, Manifest.read(self.pack)
        write_licences(packages, asked.target, self.pack, self._announce)
        privacy.write_record(asked.stored, self._private, self.pack, takes_users=asked.takes_users_examples)
        write_instructions(manifest, self._variables, self._remarks, self.pack)
        privacy.require_nothing_private(self.pack, self._private, dict(self._run.spec.framework.env))
        require_self_contained(self.pack)
        normalise(self.pack)
        # Whatever still knew the first place now fails.
        self.pack = self.pack.rename(self._scratch / "moved pack")
        if asked.target.runs_here:
            self._require_passing()
        size = sum(sizes_in(self.pack).values()) + sum(each.stat().st_size for each in self.pack.rglob("*.pyc"))
        return Packed(asked.folder, manifest, size, self._remarks, asked.target.runs_here)

    def _require_passing(self) -> None:
        """Runs the pack's own check, as its user will."""
        report, variables = self._scratch / "check.json", bare_variables({}, self._new_folder("home"))
        command: list[str | Path] = ["/bin/sh", "-c", '"$0" check --json --seconds 0 > "$1"', self.pack / "run", report]
        process_exit = run_tool(command, variables=variables, seconds=self._run.spec.timeout_s)
        if process_exit.returncode:
            reason = json.loads(report.read_bytes())["reason"] if report.stat().st_size else process_exit.output[-500:]
            raise RigbenchError(f"Nothing was packed, since its own check fails. {reason} Pack another setup.")
