import re
import shutil
from pathlib import Path

import pytest

from harness.system.locations import RECIPES
from tests.calls import BRIEF

FULL = ("verify=full", "model=tiny", *BRIEF)


@pytest.mark.slow
def test_theanos_own_tests_with_true_counts(harness):
    call = harness("framework=theano", *FULL)
    verification = call.record["verification"]
    assert (call.record["status"], verification["level"], verification["failing"]) == ("ok", "full", [])
    said = re.search(r"(\d+) passed", (call.folders[0] / verification["log"]).read_text())
    assert verification["passed"] == int(said[1]) >= 40


@pytest.mark.thorough
def test_a_spoiled_library_fails_unless_the_failure_is_known(harness, tmp_path):
    recipe = shutil.copytree(RECIPES / "nnabla", tmp_path / "nnabla") / "recipe.yaml"
    # Another quick check makes it an environment of this test's own, which may be spoiled.
    recipe.write_text(recipe.read_text().replace("verify:", f"verify:\n  quick: import nnabla; {str(tmp_path)!r}"))
    job = ("framework=nnabla", f"framework.recipe={recipe.parent}", *FULL)
    sound = harness(*job).record
    prefix = Path(sound["environment"]["path"])
    try:
        assert (sound["status"], sound["verification"]["passed"]) == ("ok", 15)
        with next(prefix.glob("lib/python3.10/site-packages/nnabla/functions.py")).open("a") as functions:
            functions.write("\ntanh = lambda x: sign(x, 0) * 0 + floor(x * 4)\n")
        spoiled = harness(*job).records[-1]
        assert (spoiled["status"], spoiled["verification"]["failed"]) == ("build_failed", 1)
        assert "test_gradient[tanh]" in spoiled["reason"]

        recipe.write_text(
            recipe.read_text().replace("  suite:", '  suite:\n    known_failures: ["test_gradient[tanh]"]')
        )
        excused = harness(*job).records[-1]
        assert (excused["status"], excused["verification"]["known_failures"]) == (
            "ok",
            spoiled["verification"]["failing"],
        )

        for library in prefix.glob("lib/python3.10/site-packages/nnabla/libnnabla.*"):
            # It keeps its size, or the cache would notice and build it again.
            library.write_bytes(library.read_bytes()[:4096].ljust(library.stat().st_size, b"\0"))
        assert harness(*job).records[-1]["status"] == "build_failed"
    finally:
        shutil.rmtree(prefix.parent)


def test_a_recipe_without_a_suite_says_so(harness):
    assert "names no test suite" in harness(*FULL).record["reason"]
