"""Turns a run's attention to the examples on which it lost the most."""

from harness.records.record import Record
from harness.stages import Planned
from harness.system.hashing import hash_data


def on_the_worst_examples(run: Planned, earlier: Record) -> Planned:
    """Returns the run with the examples that scoring found furthest off in place of those that are usually checked."""
    from harness.models.sources.module_source import ModuleSource
    from harness.models.sources.onnx_model import OnnxSource

    model, worst = run.model, earlier.quality.worst_examples if earlier.quality else []
    if not (model and worst and isinstance(source := model.source, ModuleSource | OnnxSource) and source.users_data):
        return run
    source = source.replace(users_data=source.users_data.replace(chosen=worst))
    return run.replace(model=model.replace(source=source, sha256=hash_data([model.sha256, worst])))
