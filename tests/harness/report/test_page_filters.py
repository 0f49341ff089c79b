"""Whatever the page says first is about the rows that pass its filters."""

import random
import re
from urllib.parse import urlencode

import pytest

from harness.report.analysis.ranking import DOUBTS
from tests.harness.report.records import (
    AWKWARD,
    HOST,
    edited,
    in_pairs,
    quality,
    record,
    rounds,
    save,
    steady,
    trade_offs,
)

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("real_store")]

ROWS = "#table > tbody > tr:not(.detail)"
X = "\N{MULTIPLICATION SIGN}"
LATER = {"started_at": "2025-02-01T00:00:00+00:00"}
# In ms. Each model has another winner on each machine.
TIMES = {
    ("bert", "desk"): {"jax": 20, "nnabla": 80, "torch": 40},
    ("bert", "rack"): {"jax": 30, "nnabla": 60, "torch": 15},
    ("vgg", "desk"): {"jax": 600, "nnabla": 200, "torch": 300},
    ("vgg", "rack"): {"jax": 100, "nnabla": 400, "torch": 104},
}


def on(machine):
    return {"host": HOST | {"name": machine}}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Two models on two machines, with two failures, and a comparison of threads at batch 8 for each."""
    records = [
        record(time / 1000, model=model, framework=framework, edits=on(machine))
        for (model, machine), times in TIMES.items()
        for framework, time in times.items()
    ]
    records.append(record(status="oom", model="vgg", framework="theano", edits=on("desk")))
    records.append(record(0.001, status="wrong", model="bert", framework="theano", edits=on("rack")))
    for (model, machine), ratio in zip(TIMES, (1.5, 0.5, 1.2, 1), strict=True):
        records += in_pairs(steady(ratio), versus=model + machine, model=model, batch=8, edits=on(machine))
    return save(tmp_path_factory.mktemp("two-by-two"), records)


def texts(page, selector):
    return [" ".join(each.split()) for each in page.locator(f"{selector} >> visible=true").all_text_contents()]


def ratios(page):
    headings = texts(page, "#table > thead th")
    place = next((place for place, name in enumerate(headings) if name.startswith("vs ")), 99)
    return page.locator(ROWS).evaluate_all(f"rows => rows.map(row => row.cells[{place}]?.textContent.trim() ?? '-')")


def follow(page, **filters):
    page.goto(f"{page.url.partition('#')[0]}#{urlencode(filters)}")


def test_a_link_to_one_model_on_one_machine(opened, store):
    page = opened(store)
    follow(page, model="vgg", machine="desk")
    page.reload()
    assert texts(page, "#answer h2") == [f"Fastest correct at model=vgg batch={batch}" for batch in (1, 8)]
    assert texts(page, "#answer li")[:3] == [f"nnabla 200 ms 1.00{X}", f"torch 300 ms 1.50{X}", f"jax 600 ms 3.00{X}"]
    assert ratios(page) == [f"3.00{X}", "fastest", "fastest", f"1.20{X}", "-", f"1.50{X}"]
    assert texts(page, "#failures h2 span") == ["1 of 6 points failed: 1 oom."]
    [verdict] = texts(page, "#versus li")
    assert re.match(r"At model=vgg .*machine=desk, slower: threads=2 takes 20", verdict)
    assert page.inner_text("#scope") == "Among the rows that pass the filters (model: vgg; machine: desk):"
    assert "Before filtering: 62 runs" in page.inner_text("header")
    page.locator("#answer a").first.click()
    assert (page.locator(ROWS).count(), "nnabla" in page.inner_text("tr.open")) == (6, True)
    page.click("#all-failures")
    assert page.locator(ROWS).count() == 1


@pytest.mark.parametrize(("model", "machine"), TIMES)
def test_menus_narrow_cards_ratios_failures_and_verdicts(opened, store, model, machine):
    page = opened(store)
    whole = texts(page, "main > section"), ratios(page)
    page.select_option("[name=model]", model)
    assert all(f"model={model} " in each for each in texts(page, ":is(#answer h2, #versus li)"))
    assert len(texts(page, "#versus li")) == 2
    page.select_option("[name=machine]", machine)
    [verdict] = texts(page, "#versus li")
    assert re.match(f"At model={model} .*machine={machine}, ", verdict)
    page.fill("[name=search]", "batch=1")
    times = TIMES[model, machine]
    assert texts(page, "#answer li") == [
        f"{name} {times[name]} ms {times[name] / min(times.values()):.2f}{X}" for name in sorted(times, key=times.get)
    ]
    assert ("too close to call" in page.inner_text("#answer h2")) == ((model, machine) == ("vgg", "rack"))
    assert page.is_visible("#failures") == ((model, machine) in {("vgg", "desk"), ("bert", "rack")})
    assert page.is_hidden("#versus")
    page.click("text=Clear")
    assert (texts(page, "main > section"), ratios(page)) == whole


def test_hiding_the_winner_ranks_the_rest_and_sorts_by_the_new_ratios(opened, store):
    page = opened(store)
    follow(page, search="framework=jax,nnabla", machine="desk")
    page.locator("#table > thead button", has_text="vs fastest").click()
    assert ratios(page) == ["fastest", "fastest", f"3.00{X}", f"4.00{X}"]
    assert page.locator("#table td.best", has_text="fastest").count() == 2
    assert page.locator("#times path[stroke='#13795b']").count() == 2


def test_tags_follow_the_filters_in_a_table_of_ones_own(opened, store):
    page = opened(store, "--where", "batch=1", "--rows", "model,machine", "--columns", "framework")
    marked = "#table td:has(.tag.best, .tag.close)"
    assert texts(page, marked) == ["fastest15.0", "too close100", "too close104"]
    page.fill("[name=search]", "framework=jax,nnabla")
    assert texts(page, marked) == ["fastest20.0", "fastest100"]


def test_a_verdict_needs_both_of_its_sides(opened, store):
    page = opened(store)
    page.select_option("[name=threads]", "2")
    assert page.is_hidden("#versus")
    page.fill("[name=search]", "nothing")
    assert (page.inner_text("#answer"), page.is_hidden("#failures")) == ("No row passes the filters.", True)


def test_older_verdicts_appear_when_a_filter_asks_for_them(opened, tmp_path):
    records = [each for batch in range(1, 53) for each in in_pairs([1.1], versus=str(batch), batch=batch)]
    page = opened(save(tmp_path / "store", records))
    assert [each.partition(",")[0] for each in texts(page, "#versus li")] == [f"At batch={n}" for n in range(3, 53)]
    page.select_option("[name=batch]", "1")
    assert [each.partition(",")[0] for each in texts(page, "#versus li")] == ["At batch=1"]


def test_without_javascript_the_top_is_that_of_the_whole_store(opened, store):
    drawn, written = opened(store), opened(store, java_script_enabled=False)
    for part in ("header", "#answer", "#failures", "#versus", "#table"):
        assert drawn.inner_text(part) == written.inner_text(part)
    assert len(texts(written, "#versus li")) == 4


def test_cards_keep_text_as_text(opened, tmp_path):
    records = [
        record(time, model=text, params={"framework.env.NOTE": f"{text}{time}"}) for text in AWKWARD for time in (1, 2)
    ]
    store = save(tmp_path / "store", [*records, record(status="crashed", model=AWKWARD[1], reason=AWKWARD[1])])
    page = opened(store)
    assert page.inner_text("main #answer") == opened(store, java_script_enabled=False).inner_text("#answer")
    page.select_option("[name=model]", AWKWARD[1])
    assert page.inner_text("#answer h2") == f"Fastest correct at model={AWKWARD[1]}"
    assert page.inner_text("#failures li").endswith(AWKWARD[1])
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def random_point(chance, machine, **request):
    """Its rounds. Points lie so near each other that every rule gets to decide."""
    time, scatter = 0.01 * chance.choice([1, 1, 1.3, 4]) * chance.uniform(1, 1.1), chance.choice([0.001, 0.001, 0.2])
    edits = on(machine) | {"host.other_load": chance.choice([None, 0, 0, 0, 0.5, 2]), "correctness.examples": 4}
    rare = {
        "warnings": [{"kind": "busy"}],
        **LATER,
        "correctness.passed": None,
        "correctness.examples": 8,
        "timings.mean_s": 2 * time,
        "model.part": "encoder",
    }
    edits |= {name: value for name, value in rare.items() if chance.random() < 0.15}
    if (status := chance.choice(["ok"] * 12 + ["wrong", "oom"])) != "ok":
        return [record(time, status=status, edits=on(machine), **request)]
    count = chance.choice([1, 3, 6, 6])
    return [record(time * chance.uniform(1, 1 + scatter), round=n, edits=edits, **request) for n in range(count)]


def random_store(folder, chance):
    records = []
    for model in "abcd":
        for batch in (1, 2):
            for machine in ("desk", "rack"):
                for threads in (1, 2, 3):
                    records += random_point(chance, machine, model=model, batch=batch, threads=threads)
    for model, pairs in zip("efgh", (steady(1), steady(0.8), steady(1.3), [0.9, 1, 1.1] * 2), strict=True):
        records += in_pairs(pairs, versus=model, model=model, edits=on("desk"))
        records += rounds(6, 0.01105, model=model, threads=3, edits=on("desk"))
    records += [record(time, model="i", params={"label.release": str(time)}, edits=on("desk")) for time in (1, 2)]
    records += rounds(6, model="j", edits=on("desk") | LATER)
    records += rounds(6, 0.0105, model="j", threads=2, edits=on("desk"))
    records += [edited(each, {"request.model": "k"} | on("desk")) for each in trade_offs()]
    records += [record(model="l", dtype="int8", edits=on("desk") | quality(0.004))]
    records += [record(0.0101, model="l", dtype="float16", edits=on("desk"))]
    return save(folder, records)


def top_of(page):
    """Without the names, which leave out what a narrower store has throughout."""
    titles = [re.sub(" at [^:]*", "", each) for each in texts(page, "#answer h2")]
    rest = texts(page, ":is(#answer li > :not(a), #answer p, #failures h2 span)")
    return titles, rest, [each for each in ratios(page) if each != "-"], page.locator(".best").count() > 0


def test_the_script_agrees_with_python(opened, reported, tmp_path):
    chance = random.Random(1)
    store = random_store(tmp_path / "store", chance)
    drawn, written, said = opened(store), opened(store, java_script_enabled=False), ""
    choices = {"machine": ["desk", "rack"], "batch": ["1", "2"], "threads": ["1", "2", "3", "1,2", "2,3", "1,3"]}
    narrowings = [{}, *({"model": model} for model in "abcdefghijkl")]
    narrowings += [
        {"model": "k", "framework": "onnxruntime", "dtype.method": each} for each in ("static", "static,dynamic")
    ]
    narrowings += [{"model": model, "machine": "desk", "threads": count} for model in "ab" for count in "123"]
    for _ in range(25):
        some = {key: chance.choice(values) for key, values in choices.items() if chance.random() < 0.7}
        narrowings.append({"model": chance.choice(["a", "b", "c", "d", "a,b", "c,d"]), **some})
    for narrowing in narrowings:
        words = [f"{key}={value}" for key, value in narrowing.items()]
        assert reported(store, "--html", tmp_path / "report.html", *(f"--where={each}" for each in words)).status == 0
        written.reload()
        follow(drawn, search=" ".join(words))
        assert top_of(drawn) == top_of(written), words
        said += drawn.inner_text("#answer")
    expected = [*DOUBTS.values(), "Highest throughput", "A label is no setup", "different work", "A step takes"]
    expected += ["Its loss is", "is unproved", "loses too much", "Only one point", "The loss in float16 is unknown"]
    assert [each for each in expected if each not in said] == []


@pytest.mark.parametrize(
    ("measured", "drawn"),
    [
        (["1.10", "main", "1.9", "2.0", "1.2"], ["1.2", "1.9", "1.10", "2.0", "main"]),
        (["before", "after"], ["before", "after"]),
        (["f3a9c01", "1b22e07", "a123456"], ["f3a9c01", "1b22e07", "a123456"]),
    ],
)
def test_history_keeps_labels_in_order_and_names_its_lines(opened, tmp_path, measured, drawn):
    records = [record(model=model, params={"label.release": name}) for name in measured for model in ("bert", "vgg")]
    page = opened(save(tmp_path / "store", records))
    assert page.locator("#history > svg text").all_text_contents()[-len(drawn) - 1 : -1] == drawn
    assert texts(page, "#history .legend li") == ["onnxruntime, bert", "onnxruntime, vgg"]
    page.select_option("[name=model]", "vgg")
    assert texts(page, "#history .legend li") == ["onnxruntime, vgg"]
