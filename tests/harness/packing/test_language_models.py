"""What a pack of a language model is made of and judged by, without a runtime."""

import json

import numpy as np
import pytest

from harness.errors import RigbenchError
from harness.packed import machine
from harness.packed.distances import centred, distance
from harness.packing.code import quote_function
from harness.packing.privacy import require_nothing_private
from harness.worker.importing import import_file
from tests.calls import ROOT, write

_TYPED = '''
def other(): ...

def outer(
    first: Unknown, second: int = 2
) -> Unknown:
    """Stays."""
    # So does this.
    def inner(third: Unknown) -> int:
        return first + second + third

    return inner

last = 1
'''


def test_a_quoted_function_keeps_its_comments_and_loses_its_types(tmp_path):
    quoted = quote_function(write(tmp_path / "adapter.py", _TYPED), "outer")
    exec(quoted, names := {})
    assert (names["outer"](1)(3), "# So does this." in quoted, "last" in names) == (6, True, False)


def test_neither_a_large_mean_nor_a_mask_hides_a_fault_in_logits():
    right, noise = np.random.default_rng(0).normal(-100, 3, (2, 4, 5000))
    right[..., 7] = -np.inf
    assert distance(centred(right + 50), centred(right)) < 1e-9
    assert distance(centred(right + noise), centred(right)) > 0.9


def test_a_vocabulary_is_no_secret_and_a_password_among_it_is(tmp_path):
    def written(*words):
        (tmp_path / "tokenizer.json").write_text(json.dumps(dict.fromkeys(words, 1), separators=(",", ":")))

    written("://", "the", "@")
    require_nothing_private(tmp_path, [], {})
    written("the", "https://me:letmein@example.invalid")
    with pytest.raises(RigbenchError, match="would hold a secret"):
        require_nothing_private(tmp_path, [], {})


def test_only_instructions_count_among_a_cpus_flags(monkeypatch):
    monkeypatch.setattr(machine, "_first_core", lambda: {"flags": "avx2 sme smep vme"})
    assert machine.cpu_instructions() == ["avx2"]
    # The bridge also runs where Rigbench is not, so it has a list of its own.
    bridge = import_file("bridge_under_test", str(ROOT / "recipes/llama_cpp/wheel/llama_bridge.py"))
    assert bridge._INSTRUCTIONS == machine._INSTRUCTIONS
