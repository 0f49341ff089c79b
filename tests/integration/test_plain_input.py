import pickle
import re

import numpy as np
import pytest

from tests.calls import BRIEF, write
from tests.onnx_models import Sketch

NO_BREAK = "\N{NO-BREAK SPACE}"


def test_control_characters_are_spelled_out_in_the_terminal(harness, tmp_path):
    write(tmp_path / "mine.py", "def step(): raise ValueError('\\x1b[2J\\x07gone')")
    calls = [
        harness("workload.path=mine.py", "framework.env.NOTE=a\x1b[31m,b", *BRIEF),
        harness("model=\x1b]0;title\x07"),
    ]
    for call in calls:
        assert not {"\x1b", "\x07"} & set(call.stdout + call.stderr)
        assert "\\x1b" in call.stderr


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda file: np.save(file, np.full((1, 2), np.nan, np.float32)), "NaN"),
        (lambda file: np.save(file, np.array([{}], object)), "pickled"),
        (lambda file: file.write_bytes(pickle.dumps(np.ones((1, 2)))), "pickled"),
    ],
    ids=["nan", "objects", "pickle"],
)
def test_expected_outputs_that_cannot_serve_name_the_cause(harness, tmp_path, save, cause):
    sketch = Sketch([1, 2])
    sketch.save(sketch.Relu("x"), tmp_path / "mine.onnx")
    np.save(tmp_path / "in.npy", np.ones((1, 2), np.float32))
    save(tmp_path / "out.npy")
    call = harness("model.path=mine.onnx", "model.input=in.npy", "model.expected=out.npy", *BRIEF)
    said = " ".join((call.stdout + call.stderr).split())
    assert re.search(f"model.expected.* holds {cause}", said)
    assert [each["correctness"]["passed"] for each in call.records] == ([None] if cause == "NaN" else [])


def test_a_no_break_space_stays_in_quotes_and_is_named_elsewhere(harness, tmp_path):
    write(tmp_path / f"my{NO_BREAK}script.py", "def step(): pass")
    write(tmp_path / "conf/experiment/quoted.yaml", f'cases:\n  - workload.path: "my{NO_BREAK}script.py"\n')
    assert harness("-cd", "conf", "experiment=quoted", *BRIEF).statuses == ["ok"]
    write(tmp_path / "conf/experiment/quoted.yaml", f"cases:\n  - model:{NO_BREAK}tiny\n")
    call = harness("-cd", "conf", "experiment=quoted")
    assert (call.status, "line 2: it holds a no-break space (U+00A0)" in call.stderr) == (2, True)
