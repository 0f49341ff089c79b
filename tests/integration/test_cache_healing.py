import functools
import os
import random
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.calls import BRIEF, ROOT, Harness
from tests.onnx_models import Sketch, small_classifier

# Between them they fill every kind of entry that a model has.
JOBS = [("model=tiny", "dtype=int8"), ("model.path=mine.onnx", "batch=2")]
IN_AN_ENVIRONMENT = [
    "environment.json",
    "finished",
    "contents",
    "prefix/bin/python3.*[0-9]",
    "prefix/lib/python3*/site-packages/onnxruntime/capi/*pybind*.so",
    "prefix/lib/python3*/site-packages/onnxruntime/capi/_pybind_state.py",
]


def spoil(file, draw):
    if draw.random() < 0.5:
        file.unlink()
    else:
        # A new file, since an installer may have linked this one from its own cache.
        content, mode = file.read_bytes(), file.stat().st_mode
        file.unlink()
        file.write_bytes(content[: draw.randrange(len(content) // 2 + 1)])
        file.chmod(mode)


def require_sound(call, spoiled):
    assert call.records, call.stderr
    record = call.records[-1]
    assert (call.status, record["status"], record["correctness"]["passed"]) == (0, "ok", True), (spoiled, call.stderr)


def kinds_of_file(cache):
    """One pattern for each, since an entry's name holds a hash."""
    files = [file for kind in ("networks", "files") for file in (cache / kind).rglob("[!.]*") if file.is_file()]
    patterns = {re.sub(r"[0-9a-f]{12,}", "*", str(file.relative_to(cache))) for file in files}
    return sorted({re.sub(r"[^/]+(?=\.npy$)", "*", pattern) for pattern in patterns})


@pytest.mark.parametrize("job", [JOBS[0], pytest.param(JOBS[1], marks=pytest.mark.slow)], ids=["described", "file"])
def test_each_kind_of_file_of_a_model_is_made_again(harness, cache_of_models, tmp_path, job):
    sketch, output = small_classifier()
    sketch.save(output, tmp_path / "mine.onnx")
    require_sound(harness(*job, *BRIEF), None)
    draw, kinds, noticed = random.Random(0), kinds_of_file(cache_of_models), 0
    assert len(kinds) > 8
    for kind in kinds:
        spoil(file := draw.choice(sorted(cache_of_models.glob(kind))), draw)
        require_sound(call := harness(*job, *BRIEF), file)
        noticed += "The cache is damaged" in call.stderr
    # An entry without its list counts as never made, and some entries are needed only to make others.
    assert noticed > len(kinds) / 3


# The last kind is the one that only a failed run shows.
@pytest.mark.thorough
@pytest.mark.parametrize("kinds", [IN_AN_ENVIRONMENT[-1:], pytest.param(IN_AN_ENVIRONMENT, marks=pytest.mark.slow)])
def test_each_kind_of_file_of_an_environment_is_made_again(harness, empty_cache, kinds):
    folder, draw = Path(harness("env", "build").stdout.strip()).parent, random.Random(1)
    for kind in kinds:
        spoil(file := next(folder.glob(kind)).resolve(), draw)
        require_sound(call := harness("model=tiny", *BRIEF), file)
        assert "Building ONNX Runtime" in call.stderr, file
    shutil.rmtree(half := next(folder.glob("prefix/lib/python3*/email")))
    call = harness("env", "build")
    assert (call.status, "The cache is damaged" in call.stderr, half.is_dir()) == (0, True, True)


@pytest.mark.slow
def test_a_resolved_lock_is_made_again(harness, empty_cache):
    job = ("framework.version=1.20.1", "model=tiny", *BRIEF)
    require_sound(harness(*job), None)
    (lock,) = empty_cache.glob("locks/*/[!.]*.lock")
    lock.write_bytes(lock.read_bytes()[:100])
    require_sound(call := harness(*job), lock)
    assert "The cache is damaged" in call.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "kind"),
    [
        (("framework=theano", "model.path=mine.onnx"), "environments/*/compiled/**/tmp*/*.so"),
        pytest.param(
            ("runtime=container", "model=tiny"),
            "images/*/root/usr/lib/*/libc.so.6",
            marks=[pytest.mark.system, pytest.mark.linux],
        ),
    ],
    ids=["compiled", "image"],
)
def test_compiled_code_and_images_are_made_again(harness, empty_cache, tmp_path, job, kind):
    sketch = Sketch(["batch", 4])
    sketch.save(sketch.Tanh("x"), tmp_path / "mine.onnx")
    require_sound(harness(*job, *BRIEF), None)
    os.truncate(file := next(empty_cache.glob(kind)), 1000)
    require_sound(call := harness(*job, *BRIEF), file)
    assert "The cache is damaged" in call.stderr


@pytest.mark.slow
def test_a_wheel_that_was_built_from_source_is_made_again(harness, empty_cache):
    job = ("-cd", ROOT / "examples/conf", "framework=scaler", f"workload.path={ROOT}/examples/doubling.py", *BRIEF)
    assert harness(*job).status == 0
    for file in (*empty_cache.glob("wheels/*/*.whl"), *empty_cache.glob("tools/*/**/bin/cmake")):
        os.truncate(file, 1000)
    call = harness(*job)
    assert (call.statuses, "The cache is damaged" in call.stderr) == (["ok", "ok"], True)


@pytest.mark.system
@pytest.mark.linux
def test_two_users_share_a_cache():
    with tempfile.TemporaryDirectory() as name:
        place = Path(name)
        place.chmod(0o755)
        for folder in ("cache", "first", "second"):
            (place / folder).mkdir()
            (place / folder).chmod(0o777)
        variables = {"RIGBENCH_CACHE": place / "cache"}
        require_sound(Harness(place / "first")("model=tiny", *BRIEF, env=variables), None)
        second = functools.partial(
            Harness(place / "second"),
            env=variables | {"HOME": place / "second"},
            wrapper=["unshare", "--mount", sys.executable, ROOT / "tests/as_nobody.py", place],
        )
        require_sound(call := second("model=tiny", "batch=3", *BRIEF), None)
        assert "Building" not in call.stderr
        (weight := next(place.glob("cache/networks/*/weights-*/*.npy"))).unlink()
        # The weights are needed only to write this file again.
        next(place.glob("cache/networks/*/onnx-*/model.onnx")).unlink()
        require_sound(second("model=tiny", "seed=0", "dtype=int8", *BRIEF), weight)
        assert weight.stat().st_uid == 65534
