"""Real releases of ONNX Runtime, and a real repository."""

import html
import json
import shlex

import pytest
from markdown_it import MarkdownIt

import harness as rigbench
from harness.api.searches import run_bisect
from harness.cli.searches import bisect_parser, read_search
from harness.executors.progress import Messages
from tests.calls import write
from tests.support.regressions import average_pool, commit, git, layer_norm, planted_repository, products

QUICK = ("threads=1", "measure.steps=60")


def series(change):
    return [change[end].rpartition(".")[0] for end in ("before", "after")]


@pytest.mark.xdist_group("passing environments")
@pytest.mark.usefixtures("throwaway_caches")
def test_a_published_regression_and_its_report_from_the_store(harness, tmp_path):
    job = ("bisect", "framework.version=1.28..1.29", average_pool(tmp_path), *QUICK)
    call = harness(*job, "--json")
    time, answer = json.loads(call.stdout)["changes"]
    assert (call.status, series(time), time["kind"], answer["kind"]) == (0, ["1.28", "1.29"], "time", "answer")
    assert time["ratio"] > 2
    assert time["operators"][0]["type"] == "AveragePool"

    again = harness(*shlex.split(time["command"])[1:], "resume=true")
    assert len(again.records) == len(call.records)
    assert "times as long, and the answer became right." in again.stdout.splitlines()[0]
    assert "Don't rely" not in again.stdout
    assert all(each in again.stdout for each in ("- Operators: AveragePool", time["command"], "Machine: "))


@pytest.mark.thorough
def test_versus_points_to_bisect_where_one_release_is_wrong(harness, tmp_path):
    call = harness("versus", "framework.version=1.28,1.29", average_pool(tmp_path), *QUICK)
    assert "`bisect framework.version=1.28..1.29` finds" in call.stdout


@pytest.mark.thorough
@pytest.mark.usefixtures("empty_cache")
def test_a_commit_that_does_not_build_is_stepped_over_and_the_report_can_be_pasted(tmp_path, monkeypatch):
    commits, job = planted_repository(tmp_path, length=4, culprit=3, broken=1, percent=200)
    subject = "`Speed up` <img src=x> [a](b) **for @all** in #1"
    git(tmp_path / "counter", "commit", "--amend", "--quiet", "--message", subject)
    commits[-1] = git(tmp_path / "counter", "rev-parse", "HEAD")
    monkeypatch.chdir(tmp_path)
    asked = f"framework.source={tmp_path}/counter@{commits[0][:8]}..HEAD", *job, *QUICK
    call = read_search(flags := bisect_parser().parse_intermixed_args(asked))
    report = run_bisect(call, flags.within, flags.budget, Messages(), measures_all=False)
    found = report.data
    assert [(each["before"], each["after"], each["kind"]) for each in found["changes"]] == [(*commits[2:], "time")]
    assert [(each["name"], each["status"]) for each in found["stepped_over"]] == [(commits[1][:12], "build_failed")]

    monkeypatch.setenv("HOME", str(tmp_path))
    assert f"<code>{html.escape(subject)}</code>" in MarkdownIt("commonmark").render(report.text)
    assert (str(tmp_path) in report.text, 'framework.source="$HOME"/counter@' in report.text) == (False, True)


FAILS_EVERY_SIXTH_START = """
import pathlib
from counter import count as step
with pathlib.Path(__file__).with_name("starts").open("a") as starts:
    if starts.write(".") and starts.tell() % 6 == 2:
        raise ConnectionError("the data set's server is busy")
"""


@pytest.mark.thorough
@pytest.mark.usefixtures("empty_cache")
def test_a_flaky_benchmark_is_called_so_and_the_slowdown_is_still_found(harness, tmp_path):
    commits, job = planted_repository(tmp_path, length=3, culprit=2, broken=None, percent=200)
    write(tmp_path / "bench.py", FAILS_EVERY_SIXTH_START)
    found = json.loads(harness("bisect", f"framework.source=counter@{commits[0]}..HEAD", *job, *QUICK, "--json").stdout)
    assert [(each["before"], each["after"], each["kind"]) for each in found["changes"]] == [(*commits[1:], "time")]
    assert (found["answer"].endswith("The benchmark is flaky."), found["stepped_over"]) == (True, [])
    assert "the data set's server is busy" in " ".join(found["notes"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["framework.version=1.24..1.99"], "ONNX Runtime has no release 1.99. Name one from"),
        (["framework.version=1.32..1.24"], "Put the older end first, as in framework.version=1.24..1.32"),
        (["dtype=float32..int8"], "dtype has no order in time"),
        (["framework.version=1.16,1.32"], "Name a range"),
        (["framework.version=1.24..1.32", "batch=1,2"], "batch sweeps"),
        (["framework.source=counter@HEAD..HEAD~2"], "Put the older end first, as in @HEAD~2..HEAD"),
        (["framework.source=counter@HEAD..HEAD"], "are the same"),
        (["framework.source=counter@HEAD~1..nowhere"], "has no branch, tag or commit 'nowhere'"),
        (["framework.source=counter@aside..HEAD"], "HEAD doesn't descend from aside"),
    ],
)
def test_a_bad_range_gets_one_message(tmp_path, monkeypatch, arguments, message):
    commits, _ = planted_repository(tmp_path, length=3, culprit=1, broken=None, percent=0)
    git(tmp_path / "counter", "checkout", "--quiet", "-b", "aside", commits[0])
    commit(tmp_path / "counter", "Aside")
    git(tmp_path / "counter", "checkout", "--quiet", commits[-1])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rigbench.UsageError) as refusal:
        rigbench.bisect(*arguments, model="tiny")
    assert message in str(refusal.value)


@pytest.mark.slow
def test_nine_releases_need_five_environments(harness, tmp_path):
    call = harness("bisect", "framework.version=1.24..1.32", average_pool(tmp_path), "threads=1", "--json")
    changes = json.loads(call.stdout)["changes"]
    assert [(*series(each), each["kind"]) for each in changes] == [("1.28", "1.29", "time"), ("1.28", "1.29", "answer")]
    assert len({each["environment"]["path"] for each in call.records}) <= 5


@pytest.mark.slow
def test_all_shows_a_slowdown_and_its_recovery(harness, tmp_path):
    call = harness("bisect", "framework.version=1.24..1.32", layer_norm(tmp_path), "threads=1", "--all", "--json")
    ratios = {series(each)[1]: each["ratio"] for each in json.loads(call.stdout)["changes"]}
    assert ratios["1.27"] > 2 > 0.5 > ratios["1.30"]


@pytest.mark.slow
def test_a_model_that_did_not_change(harness, tmp_path):
    call = harness("bisect", "framework.version=1.24..1.32", products(tmp_path), "batch=64", "threads=1")
    assert (call.status, "shows no change" in call.stdout, "--all" in call.stdout) == (0, True, True)
