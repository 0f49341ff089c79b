"""Ranks an int8 run's layers by the harm that quantising them does, so that `tune` keeps the fewest in floats."""

import collections

from harness.errors import RigbenchError
from harness.search.layer_study import study_layers
from harness.stages import Built
from harness.system.cache import Announce

# A layer that computes in floats has a smaller error than this.
_LEAST_QUANTISING_ERROR = 1e-4
# So that a layer comes just before the neighbours with which it shares a rounded tensor.
_NEIGHBOURS_SHARE = 0.9


def layers_to_keep(built: Built, announce: Announce) -> list[str]:
    """Names an int8 run's quantised weighted layers, the most harmful first. Raises RigbenchError if it can't tell."""
    spec = built.planned.spec
    if spec.dtype.name != "int8":
        raise RigbenchError(f"Only int8 keeps layers in floats, and this run has dtype={spec.dtype.name}.")
    with study_layers(built, announce) as study:
        case = next(study.cases())
        layers = study.judge(case, study.expose(case, case.inner_tensors))
        layers = study.with_effects(case, [each for each in layers if (each.own_error or 0) > _LEAST_QUANTISING_ERROR])
    for note in study.notes:
        announce(note)
    # Independent errors add up by their squares.
    harm: dict[str, float] = collections.defaultdict(float)
    for layer in layers:
        harm[layer.name] += layer.effect**2
        for name in layer.neighbours:
            harm[name] += _NEIGHBOURS_SHARE * layer.effect**2
    names = [each.name for each in layers if each.weighted_nodes and each.name not in (spec.dtype.keep or ())]
    if not any(harm[name] for name in names):
        raise RigbenchError("No quantised layer with weights was seen to move the outputs, so none is worth keeping.")
    return sorted(dict.fromkeys(names), key=lambda name: -harm[name])
