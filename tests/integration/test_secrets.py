"""A secret that goes in by any key, and by any way, comes out in no file, page or line of output."""

import json
import re
import shutil

import numpy as np
import pytest
from huggingface_hub import constants

import harness as rigbench
from harness.cli.main import main
from harness.config import values
from harness.config.schema import Syntax
from harness.config.spec import KEYS, OPEN_PREFIXES
from harness.system.locations import RECIPES, cache_root
from tests.calls import BRIEF, Harness, write
from tests.onnx_models import small_classifier
from tests.support.leaks import places_with

# Every made-up secret here holds this.
MARK = "madeup7"
WELL_KNOWN = f"hf_{MARK}AbCdEfGhIjKlMnOpQrSt"
# Nothing but the name of the shell's variable tells that this is one.
FROM_THE_SHELL = f"{MARK}-of-the-shell"
SCRIPT = """
import os
def setup(job):
    told = repr((job.params, job.options, dict(os.environ)))
    print(told)
    if job.seed:
        raise ValueError(told)
    return told, job.params.get("login", {}).get("pin")
def step():
    pass
def step_metrics(state):
    told, pin = state
    return {"told": told, "pin": pin, "secrets": told.count("made" + "up7")}
"""
# What else a key needs, to get as far as a record. An unsupported dtype ends a run before anything is looked up.
COMPANY = {
    **dict.fromkeys(["framework.version", "framework.packages", "runtime.image"], ("dtype=float64",)),
    **dict.fromkeys(["model.input", "model.expected", "model.reference"], ("model.path={inputs}/model.onnx",)),
    **dict.fromkeys(["model.batch_dim", "model.dims"], ("model.path={inputs}/model.onnx",)),
    **dict.fromkeys(["framework.env", "framework.options", "workload.params"], ("workload.path={inputs}/script.py",)),
    "framework.name": ("framework.recipe=onnxruntime",),
    "model.revision": ("model.id=some/model",),
    "model.params": ("model.id=some/model",),
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The user's own files, apart from all that is searched."""
    folder = tmp_path_factory.mktemp("inputs")
    sketch, output = small_classifier()
    sketch.save(output, folder / "model.onnx")
    write(folder / "script.py", SCRIPT)
    np.save(folder / "array.npy", np.zeros(3, np.float32))
    shutil.copy(RECIPES / "onnxruntime/adapter.py", folder)
    (folder / WELL_KNOWN).symlink_to(folder)
    return folder


@pytest.fixture
def told(capfd, tmp_path, monkeypatch, cache_of_models):
    """Makes a call in this process, which is quick, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("MY_TOKEN", FROM_THE_SHELL)

    def call(*arguments):
        main(list(map(str, arguments)))
        return "".join(capfd.readouterr())

    return call


def takes_text(key):
    try:
        KEYS[key].read(WELL_KNOWN)
    except (ValueError, rigbench.UsageError):
        return KEYS[key].syntax in (Syntax.PATH, Syntax.TEXT, Syntax.OPEN)
    return True


def settings_of(key, inputs, closed_port):
    """Each way to put a secret into this key."""
    url = closed_port.replace("://", f"://me:{MARK}@")
    if f"{key}." in OPEN_PREFIXES:
        prefix = f"{key}.entry." if key == "framework.options" else f"{key}."
        named = {"api_key": MARK, "a": WELL_KNOWN, "b": url, "c": "${oc.env:MY_TOKEN}", "d": f"--password={MARK}x"}
        return [[f"{prefix}{name}={value}" for name, value in named.items()], [f"{prefix}password=[{MARK}("]]
    texts = [WELL_KNOWN, "${oc.env:MY_TOKEN}"]
    if key not in KEYS or not takes_text(key):
        texts = [WELL_KNOWN]
    elif KEYS[key].read is values.existing_file:
        name = {"framework.adapter": "adapter.py", "workload.path": "script.py"}.get(key, "model.onnx")
        texts[0] = inputs / WELL_KNOWN / ("array.npy" if key in ("model.input", "model.expected") else name)
    elif KEYS[key].syntax in (Syntax.PATH, Syntax.TEXT):
        texts.append(url)
    return [[f"{key}={text}"] for text in texts]


def test_every_key_of_the_schema_keeps_a_secret(told, inputs, tmp_path, closed_port):
    # The others refuse text, so one stands for all that are read in the same way.
    refusing = {getattr(each.read, "__qualname__", "choice"): key for key, each in KEYS.items() if not takes_text(key)}
    leaks = {}
    for key in [*filter(takes_text, KEYS), *refusing.values(), "model", "algo", "no_such_key"]:
        company = [each.format(inputs=inputs) for each in COMPANY.get(key, ())]
        model = ["model=tiny"] if not any(each.startswith("model.") for each in company) else []
        for settings in settings_of(key, inputs, closed_port):
            asked = [*(model if key not in ("model.path", "model.id") else []), *BRIEF, *company, *settings]
            said = told(*asked) + (told("--cfg", "job", *asked) if f"{key}." in OPEN_PREFIXES else "")
            leaks |= {" ".join(settings): line for line in said.splitlines() if MARK in line.lower()}
    stores = sorted({file.parents[2] for file in tmp_path.rglob("result.json")})
    formats = [each for name in ("html", "csv", "xlsx", "markdown") for each in (f"--{name}", f"report.{name}")]
    assert MARK not in told("report", *stores, *formats) + told("report", *stores, "--json")
    assert (leaks, places_with(MARK, tmp_path)) == ({}, [])
    # Only the stores that were asked for under such a name have one.
    assert [each for each in tmp_path.glob("[co]*/**/*") if MARK in each.name.lower()] == []
    records = [json.loads(file.read_text()) for file in tmp_path.rglob("result.json")]
    assert sum(record["status"] == "ok" for record in records) >= 10
    assert max(record["metrics"].get("secrets", 0) for record in records) >= 5


def test_python_and_its_errors_keep_a_secret(told, inputs, tmp_path):
    workload = {"path": inputs / "script.py", "params": {"login": {"password": MARK, "pin": 7654321}}}
    frame = rigbench.run(*BRIEF, workload=workload, label={"ci": f"https://me:{MARK}@host/"}, seed=[0, 1])
    assert list(frame["status"]) == ["ok", "crashed"]
    for secret in (MARK, "7654321"):
        assert (secret in frame.to_csv(), places_with(secret, tmp_path)) == (False, [])
    with pytest.raises(rigbench.UsageError, match="is not valid") as refusal:
        rigbench.run(batch="${oc.env:MY_TOKEN}")
    assert MARK not in str(refusal.value)


def test_hydra_and_its_jobs_files_never_see_a_secret_of_a_config(inputs, tmp_path):
    # The script looks while its job's hand-over is still there.
    looks = "\nimport glob\nassert all(b'made' + b'up7' not in open(each, 'rb').read() for each in {0}) and {0}\n"
    script = write(tmp_path / "looks.py", SCRIPT + looks.format("glob.glob('outputs/*/.launcher/*.pickle')"))
    cases = [f"workload.params.api_key={MARK}-a", {"workload": {"params": {"api_key": f"{MARK}-b"}}}]
    write(tmp_path / "conf/experiment/mine.yaml", json.dumps({"workload.path": str(script), "cases": cases}))
    write(tmp_path / "conf/own.yaml", f"defaults: [config, _self_]\nframework: {{env: {{DB_PASSWORD: {MARK}-c}}}}")
    (work := tmp_path / "work").mkdir()
    asked = "-cd", tmp_path / "conf", "-cn", "own", "experiment=mine", *BRIEF
    callback = "+hydra.callbacks.log._target_=hydra.experimental.callbacks.PickleJobInfoCallback"
    calls = [Harness(work)(*asked, *more) for more in ([callback], ["--info", "config"], ["--cfg", "all"])]
    assert [record["metrics"].get("secrets") for record in calls[0].records] == [2, 2], calls[0].stderr
    assert "DB_PASSWORD" in calls[1].stdout
    assert [each for each in calls if MARK in each.stdout + each.stderr] == []
    assert (len(list(work.rglob("job_return.pickle"))), places_with(MARK, work)) == (2, [])


def test_searches_keep_a_secret(told, inputs, tmp_path):
    script = f"workload.path={inputs}/script.py"
    said = told("versus", f"workload.params.api_key={MARK}-a,{MARK}-b", script, "--budget=1ms", "--markdown", "a.md")
    said += told("tune", f"framework.options.entry.api_key={MARK}-a,{MARK}-b", script, "--budget=1ms", *BRIEF)
    assert (MARK in said, "pair 1" in said, places_with(MARK, tmp_path)) == (False, True, [])


@pytest.mark.thorough
def test_a_modules_secret_stays_out_of_the_cache_and_of_its_hash(harness, tmp_path):
    module = """
import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        if torch.compiler.is_exporting():
            raise ValueError(self.told)
        return super().forward(x)
def build(api_key):
    net = Net(3, 3)
    net.told = api_key
    print(api_key)
    return net, torch.randn(1, 3)
"""
    # The model's name finds its entries in the cache.
    file = write(tmp_path / "keeps_a_secret.py", module)
    call = harness(f"model.path={file}", f"model.params.api_key={MARK}", *BRIEF)
    entries = list((cache_root() / "networks").glob("keeps_a_secret*"))
    try:
        assert (call.statuses, MARK in call.stdout + call.stderr) == (["unsupported"], False)
        assert places_with(MARK, tmp_path, *entries) == []
        others = {"XDG_STATE_HOME": tmp_path / "other", "HOME": tmp_path / "other", "RIGBENCH_CACHE": cache_root()}
        again = harness(f"model.path={file}", f"model.params.api_key={MARK}", *BRIEF, env=others)
        assert len({record["request"]["params"]["model.sha256"] for record in again.records}) == 2
    finally:
        for entry in entries:
            shutil.rmtree(entry)


@pytest.mark.parametrize(
    "typed", ["${oc.env:MY_TOKEN}", "costs ${ or ${batch}", r"a \${b} \\${c}", "???", "Fix the token's key: x=1"]
)
def test_a_label_stays_as_it_is_typed(points, tmp_path, monkeypatch, typed):
    monkeypatch.setenv("MY_TOKEN", FROM_THE_SHELL)
    write(tmp_path / "conf/experiment/mine.yaml", json.dumps({"label": {"filed": typed}}))
    [point] = points("experiment=mine", f"label.typed={typed}", "label.n=3", "batch=${label.n}", multirun=False)
    assert (point.spec.label, point.spec.batch) == ({"filed": typed, "typed": typed, "n": "3"}, 3)


def test_a_label_keeps_the_words_around_its_secret(harness):
    call = harness("-m", "model=tiny", f"label.ci=see https://me:a,{MARK}@host/7", *BRIEF)
    assert re.fullmatch(r"see https://sha256:\w{8}@host/7", call.record["labels"]["ci"])


def test_facts_are_judged_and_stored_whatever_the_shell_calls_a_secret(harness, tmp_path):
    facts = ["float32", "onnxruntime", "extended", "forward", "memory", "allocate", "outputs", "relative_l2", "x86_64"]
    shell = {f"CACHE_KEY_{number}": each for number, each in enumerate(facts)}
    asked = "model=tiny", "framework.options.optimization_level=extended", *BRIEF
    plain, record = harness(*asked).record, harness(*asked, env=shell).records[-1]
    assert record["correctness"]["passed"]
    for section in ("point_id", "status", "request", "effective", "correctness", "environment"):
        assert record[section] == plain[section]
    write(tmp_path / "mine.py", "def step():\n    raise RuntimeError('Failed to allocate memory for requested buffer')")
    call = harness("workload.path=mine.py", *BRIEF, env=shell)
    assert (call.statuses[-1], "allocate" in (call.folders[-1] / "worker.log").read_text()) == ("oom", False)
    assert harness("replay", call.folders[1], env=shell).records[-1]["point_id"] == plain["point_id"]


def test_a_replay_asks_for_what_was_masked(harness, inputs):
    first = harness(f"workload.path={inputs}/script.py", f"workload.params.login={{user:me,password:{MARK}}}", *BRIEF)
    script = f"workload.path={inputs}/script.py"
    without = harness("replay", first.folders[0], script)
    assert "Add workload.params.login=VALUE" in without.stderr
    given = harness("replay", first.folders[0], script, f"workload.params.login={{user:me,password:{MARK}}}")
    assert [record["point_id"] == given.records[0]["point_id"] for record in given.records] == [True, False, True]
