"""The stages of packing a run, in order.

repeat    repeating.py     the run takes one more step here, and must pass its check again
model     model_files.py   the model's files go in, and code.py gives the runtime's code for them
contents  contents.py      inference.py gets the way from an example to its answer, and the examples go in
runtime   runtime.py       Python and the packages that this code imports go in, and are mended
prove     proof.py         the pack's own Python must give the run's inputs and answers
finish    privacy.py       the record and the licences go in, and nothing may reach outside or tell of this machine
deliver   delivery.py      the folder appears in one step
"""

from pathlib import Path

from harness.environments.lock import Lock
from harness.environments.targets import Target
from harness.frozen import Frozen
from harness.packed.manifest import MODEL, SUPPORT, Manifest
from harness.packing import privacy
from harness.packing.code import starting_variables, variables_of
from harness.packing.contents import Contents, describe_pack, write_contents, write_for_arrays, write_inference
from harness.packing.delivery import deliver, normalise
from harness.packing.instructions import note_versions, write_instructions
from harness.packing.licences import write_licences
from harness.packing.model_files import pack_model
from harness.packing.packages import Package
from harness.packing.proof import EncodingError, prove, require_own_check
from harness.packing.repeating import repeat_run
from harness.packing.runtime import compile_modules, fill_runtime, require_self_contained
from harness.packing.summary import Packed
from harness.packing.support import copy_support
from harness.packing.targets import environment_for, stand_in_for
from harness.records.record import Record
from harness.stages import Built
from harness.system.cache import Announce, scratch_folder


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


def pack_run(asked: PackRequest, announce: Announce) -> Packed:
    """Makes the pack, proves it and delivers it. Raises RigbenchError, and then leaves nothing behind."""
    run, takes_users = asked.built.planned, asked.takes_users_examples
    privacy.require_portable_variables(variables_of(run))
    environment = environment_for(asked.built, asked.target, asked.lock, announce)
    # The proof needs a Python that runs here. For another platform, that is swapped afterwards.
    stand_in, lock = stand_in_for(asked.built, environment, announce), environment.lock
    assert lock
    private = privacy.private_paths(run, asked.stored)
    with scratch_folder() as scratch:
        (pack := scratch / "pack").joinpath(MODEL).mkdir(parents=True)
        announce("Checking the run's answers again")
        repeat = repeat_run(asked.built, asked.record, pack / MODEL, scratch / "run", announce)
        runtime = pack_model(repeat, pack / MODEL)
        privacy.drop_exporters_notes(pack / MODEL)
        privacy.blank_paths(pack / MODEL, private)

        def proved(contents: Contents) -> tuple[Contents, list[Package], list[Path]]:
            write_inference(repeat, lock, runtime, contents, pack)
            copy_support(pack)
            packages = fill_runtime(run, stand_in, contents.requirements, pack, announce)
            # Only now, since a model that is a library has been mended too.
            describe_pack(repeat, asked.record, lock, contents, pack).write(pack)
            announce("Holding the pack's answers against the run's")
            return contents, packages, prove(repeat, pack, contents.encodings)

        try:
            contents, packages, modules = proved(write_contents(repeat, pack, announce, takes_users=takes_users))
        except EncodingError as failure:
            contents, packages, modules = proved(write_for_arrays(repeat, pack, str(failure), takes_users=takes_users))
        remarks = list(contents.remarks)
        if environment is not stand_in:
            packages = fill_runtime(run, environment, contents.requirements, pack, announce)
            remarks.append(f"It has not run on {asked.target}, so `run check` there is what proves it.")
        note_versions(packages, pack)
        compile_modules(stand_in, lock, [*modules, *(pack / SUPPORT).rglob("*.py")], pack)

        manifest = Manifest.read(pack)
        write_licences(packages, asked.target, pack, announce)
        privacy.write_record(asked.stored, private, pack, takes_users=takes_users)
        write_instructions(manifest, starting_variables(run), remarks, pack)
        privacy.require_nothing_private(pack, private, run.spec.framework.env)
        require_self_contained(pack)
        size = normalise(pack)
        # Whatever still knows the first place now fails.
        pack = pack.rename(scratch / "moved pack")
        if asked.target.runs_here:
            require_own_check(pack, run.spec.timeout_s)
        deliver(pack, asked.folder)
    return Packed(asked.folder, manifest, size, remarks, asked.target.runs_here)
