"""The page's search box picks the points that `--where` does."""

import json

import pytest

from harness.config.spec import KEYS
from harness.config.spellings import shipped_aliases
from harness.config.values import BYTES_IN, SECONDS_IN
from harness.errors import UsageError
from harness.report.analysis.filters import OTHER_KEY_NAMES, keys_in, read_choice, select
from harness.report.analysis.keys import setting_text
from harness.report.analysis.metrics import metrics_by_name
from harness.report.analysis.overview import Layout, Overview
from tests.calls import ROOT
from tests.harness.report.records import AMD, AWKWARD, INTEL, record, rounds, runtimes_and_bits, save, trade_offs

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("real_store")]

ROWS = "#table > tbody > tr:not(.detail)"
SOUND = (
    *("batch=1,8", "batch=8,7", "precision=FP32", "framework=pytorch", "framework.version=v1.16", "version=1.1"),
    *("limits.memory=2GiB", "limits.memory=null", "item_cost=10ms", "quality_loss=0.01", "status=oom,wrong"),
    *("machine=box", "host=box (EPYC 7B13)", "dtype.keep=[/head/Gemm,/stem/Conv]", "model=a\\,b", "input=data/digits/"),
    *("median<5ms", "median <= 12 ms", "median=0.3", "loss<=1%", "loss=null", "model_size<100MiB", "memory>1G"),
    *("tokens_per_s>=60", "check=pass", "rounds>1", "Batch FPS>1e3", "metrics.loss>0.5", "median<5ms,>1s"),
    *("project=some/where/mine@v1", "text=null", "lock=null", "workload.prompt=Once upon a time"),
)
MISTAKES = {
    "batch=12": "No record has batch=12. They have: ",
    "batch=": "lacks a name or a value",
    "=8": "lacks a name or a value",
    "framwork=torch": "These records have no key 'framwork'. Did you mean 'framework'?",
    "constructor=1": "These records have no key 'constructor'.",
    "medain<5ms": "There is no figure 'medain'. Did you mean 'median'?",
    "median<fast": "'fast' is no value of median. Write it as in 'median<=10ms'.",
    "median<5constructor": "is no value of median",
    "median>1h": "No record has median_s >1h. They have 0.999 ms to 2.00 s.",
    "loss<=2": "loss is a share, so 2 is too much. Write 2%.",
    "interval<1": "interval is two numbers",
    "batch>4": "batch is a key, and only a figure takes a bound. List values from: 1, 128, 8.",
    "round=0": "--each-run",
    "cpu_energy>0": "None of them has that figure.",
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    records = [
        *trade_offs(),
        *runtimes_and_bits({"workload.prompt": "Once upon a time"}),
        *rounds(4, 0.001, batch=8, version="1.1.0", edits={"host": AMD}),
        *rounds(3, 0.3, batch=128, framework="torch", edits={"host": INTEL, "memory.peak_rss_bytes": 2**31}),
        record(0.3, model="a,b", params={"limits.memory": 2**31, "workload.item_cost": 0.01, "project": "mine@v1"}),
        record(2, workload="script", edits={"metrics": {"loss": 0.7, "Rows": 5, "note": "Fine", "wait_s": 0.25}}),
        record(status="oom", reason="It can't fit in <heap>, with size=big.", edits={"environment.lock_sha256": None}),
        *(record(model=text, params={"framework.env.NOTE": text}) for text in AWKWARD),
    ]
    return save(tmp_path_factory.mktemp("searched"), records)


def found(page, typed):
    page.fill("[name=search]", typed)
    assert page.locator(ROWS).count() == page.evaluate("visible.length")
    return sorted(page.evaluate("visible.map(point => points.command[point])"))


def test_the_box_shows_the_rows_that_the_command_does(opened, reported, store):
    page = opened(store)
    total = page.locator(ROWS).count()
    for written in SOUND:
        output = reported(store, "--where", written, "--json")
        assert output.status == 0, output.stderr
        expected = sorted(point["command"] for point in output.json["points"])
        assert 0 < len(expected) < total, written
        assert found(page, f"--where '{written}'") == expected, written
        assert page.inner_text("#mistakes") == output.stderr.removeprefix("warning: ").strip(), written
        if not written.startswith("Batch FPS"):
            assert found(page, written) == expected, written
    together = reported(store, "--where", "dtype=int8", "--where", "median<6ms", "--json").json["points"]
    assert found(page, "dtype=int8 median<6ms") == sorted(point["command"] for point in together)


def test_a_bad_expression_shows_its_cause_and_no_row(opened, reported, store):
    page = opened(store)
    for written, message in MISTAKES.items():
        assert reported(store, "--where", written).status == 2, written
        assert found(page, written) == [], written
        assert message in page.inner_text("#mistakes")
        assert page.get_attribute("[name=search]", "aria-invalid") == "true"
    found(page, f"batch='{AWKWARD[1]}'")
    assert AWKWARD[1] in page.inner_text("#mistakes")
    assert page.locator("img").count() == 0
    page.click("text=Clear")
    assert page.inner_text("#mistakes") == ""


def test_plain_words_search_the_settings_and_reasons(opened, store):
    page = opened(store)
    [command] = found(page, "status=oom")
    for words in ("OOM", "can't fit", "'fit in'", "<heap>", "batch=1 oom", "oom batch=1,8", "memory > 1M oom"):
        assert (found(page, words), page.inner_text("#mistakes")) == ([command], ""), words
    assert found(page, "'in fit'") == found(page, "batch=8 oom") == []


def expressions(points):
    """Every key and figure under each of its names, with every value in each of its spellings."""
    present = keys_in(points)
    for key in sorted({*present, *OTHER_KEY_NAMES, *KEYS, "status"}):
        for name in (key, key.upper(), key.rpartition(".")[2], f"{key}.name"):
            yield from (f"{name}={value}" for value in ("null", "-", "1", "ok", "<2"))
        for value in {point.settings.get(OTHER_KEY_NAMES.get(key, key)) for point in points}:
            for text in (str(value), setting_text(key, value), *shipped_aliases().get(value, ())):
                forms = (text, text.upper(), text[:4], f"{text}0", f"dir/{text}", text.replace(",", "\\,"), f"{text},x")
                yield from (f"{key}={form}" for form in forms)
    for name, metric in metrics_by_name(points).items():
        yield from (f"{name}{bound}" for bound in ("=none", ">0", "<50%", ">=1_0", ">-1", "<inf", "<1GB", "<1s"))
        yield f"{name.upper().replace('_', '-')}>=.001"
        for value in list({metric.of(point) for point in points} - {None})[:3]:
            yield from (f"{name}{sign}{value}" for sign in ("<", "<=", "=", ">=", ">"))
    for unit in (*SECONDS_IN, *BYTES_IN, "%"):
        for key in ("median<", "memory<=", "limits.memory=", "item_cost=", "limits.timeout=", "quality_loss="):
            yield from (f"{key}{amount}{unit}" for amount in (1, 2, 10, 256, "1e-2 "))


def by_where(points, written):
    notes = []
    try:
        [chosen] = select([points], [read_choice("--where", written)], notes)
    except UsageError:
        return None
    return [list(map(points.index, chosen)), len(notes)]


@pytest.mark.parametrize("each_run", [False, True], ids=["made up", "stored by an earlier release"])
def test_the_script_agrees_with_python_on_every_name_and_value(opened, store, each_run):
    store = ROOT / "tests/released/store" if each_run else store
    points = Overview.of_stores([store], [], Layout(), [], each_run=each_run).points
    written = sorted(set(expressions(points)))
    drawn = opened(store, *["--each-run"] * each_run).evaluate(
        """all => JSON.stringify(all.map(each => {
            try {
                const { passes, notes } = testOfExpression(each);
                return [[...points.runs.keys()].filter(passes), notes.length];
            } catch (error) {
                if (error instanceof BadExpression) return null;
                throw error;
            }
        }))""",
        written,
    )
    expected = [by_where(points, each) for each in written]
    assert min(expected.count(None), len(expected) - expected.count(None)) > 1000
    both = zip(written, json.loads(drawn), expected, strict=True)
    assert [(each, ours, theirs) for each, ours, theirs in both if ours != theirs] == []
