"""A test that waits for a process must give up in the end. pytest-timeout covers the waits that this can't see."""

import ast

from tests.calls import ROOT

RUNS = {f"subprocess.{name}" for name in ("run", "call", "check_call", "check_output")}


def endless_waits(source):
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    return [
        call.lineno
        for call in calls
        if "timeout" not in [each.arg for each in call.keywords]
        and ((name := ast.unparse(call.func)) in RUNS or (name.endswith((".wait", ".communicate")) and not call.args))
    ]


def test_an_endless_wait_is_seen():
    assert endless_waits("subprocess.run(a)\nsubprocess.run(a, timeout=1)\nb.wait()\nb.wait(1)") == [1, 3]


def test_every_subprocess_has_a_time_limit():
    found = {str(file): endless_waits(file.read_text()) for file in (ROOT / "tests").rglob("*.py")}
    assert found
    assert {file: lines for file, lines in found.items() if lines} == {}
