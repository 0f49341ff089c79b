"""The HTML page, in a real browser."""

import pytest

from tests.harness.report.records import AWKWARD, record, rounds, save

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("real_store")]

ROWS = "#table > tbody > tr:not(.detail)"


def column(page, place):
    return page.locator(ROWS).evaluate_all(f"rows => rows.map(row => row.cells[{place}]?.textContent.trim())")


def click_heading(page, name, place=0):
    page.locator("#table > thead button", has_text=name).nth(place).click()


def test_a_real_store(opened, real_store):
    page = opened(real_store)
    assert page.locator(ROWS).count() == len(list(real_store.rglob("result.json")))
    assert {"wrong", "unchecked", "oom", "crashed", "unsupported"} <= set(page.locator("#table .tag").all_inner_texts())
    assert page.locator("#times .interval").count() == 13
    assert page.locator("#batch figure polyline").count() == 4
    assert "30000" in page.inner_text("#shortages")
    assert page.evaluate("document.documentElement.scrollWidth") == 1366
    for row in page.locator(ROWS).all():
        row.locator("td").first.click()
    page.locator(".panel details").evaluate_all("all => all.forEach(each => each.open = true)")
    panels = page.locator(".panel").all_inner_texts()
    assert len(panels) == page.locator(ROWS).count()
    assert all("rigbench framework=" in panel and "cores" in panel for panel in panels)
    assert page.locator(".panel td svg").count() == 13
    assert any("rpath" in panel or "runpath" in panel.lower() for panel in panels)
    assert not any(word in panel for panel in panels for word in ("undefined", "NaN", "[object"))
    assert page.pdf().startswith(b"%PDF")


def test_a_gpus_memory_has_its_own_column_and_chart(opened, gpu_store):
    page = opened(gpu_store)
    assert "7,427" in page.inner_text("#table")
    device, host = (page.locator("#batch figure", has_text=title) for title in ("Device memory", "Peak RSS"))
    assert device.locator("title").all_text_contents()[-2:] == ["batch 64: 7,427", "batch 2048: out of device memory"]
    assert "out of" not in host.text_content()
    page.locator(ROWS).first.click()
    assert "580.65" in page.inner_text(".panel")
    assert "21.5" in page.inner_text(".panel")


@pytest.fixture
def sweep(tmp_path):
    times = {1: 0.09, 2: 0.002, 16: 1.5}
    records = [
        record(times[batch] * by, batch=batch, dtype=dtype) for batch in times for dtype, by in (("a", 1), ("b", 2))
    ]
    return save(tmp_path / "sweep", [*records, record(status="oom", reason="No room.", batch=8, dtype="a")])


def test_sorting(opened, sweep):
    page = opened(sweep)
    click_heading(page, "median")
    assert column(page, 3) == ["2.00", "4.00", "90.0", "180", "1,500", "3,000", None]
    click_heading(page, "median")
    assert column(page, 3) == ["3,000", "1,500", "180", "90.0", "4.00", "2.00", None]
    click_heading(page, "batch")
    assert column(page, 1) == ["1", "1", "2", "2", "8", "16", "16"]


def test_filters_narrow_the_table_and_the_charts(opened, sweep):
    page = opened(sweep)
    page.select_option("[name=dtype]", label="b")
    assert column(page, 0) == ["b"] * 3
    assert (page.locator("#times .interval").count(), page.locator("#shortages").count()) == (3, 0)
    page.click("text=Clear")
    page.fill("[name=search]", "no ROOM")
    assert column(page, 1) == ["8"]
    page.select_option("[name=status]", label="ok")
    assert "0 of 7 rows" in page.inner_text("#count")


def test_keys_across_the_top(opened, sweep):
    page = opened(sweep, "--rows", "batch", "--columns", "machine,device,precision", "--values", "median,fps")
    heads = page.locator("#table > thead > tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )
    assert heads[:3] == [["machine", "bench"], ["device", "cpu"], ["dtype", "a", "b"]]
    click_heading(page, "FPS", 1)
    assert column(page, 0) == ["16", "1", "2", "8"]
    page.locator(ROWS).first.locator("td[tabindex]").last.press("Enter")
    assert "dtype=b batch=16" in page.inner_text(".panel .command")


def test_outliers_and_emulated_runs_are_marked(opened, tmp_path):
    records = [*rounds(5, 1 / 156), record(1 / 91, round=5), record(model="vgg", edits={"host.translated": True})]
    page = opened(save(tmp_path / "store", records))
    assert page.locator("#table .tag:not(.ok)").all_inner_texts() == ["outlier", "emulated"]
    page.click("#outliers summary")
    assert "Round 5 took 11 ms" in page.inner_text("#outliers")
    page.locator(ROWS).first.click()
    assert "ok, outlier\t11.0" in page.inner_text(".panel")


@pytest.mark.parametrize("layout", [[], ["--columns", "model", "--values", "note"]])
def test_text_stays_text(opened, awkward_store, layout):
    page = opened(awkward_store, "--title", AWKWARD[1], *layout)
    for row in page.locator(ROWS).all():
        row.locator("td:not(:empty)").first.click()
    assert page.locator("script").count() == 2
    assert page.locator("img, a:not([href^='#']), r").count() == 0
    assert page.title() == AWKWARD[1]
    assert set(page.locator(".why").all_text_contents()) == {text.replace("\t", "\\t") for text in AWKWARD}


def test_the_table_needs_no_script(opened, sweep):
    assert "No room." in opened(sweep, java_script_enabled=False).inner_text("#table")


def test_a_large_table_is_sorted_and_filtered_whole(opened, tmp_path):
    page = opened(save(tmp_path / "store", [record(1 / batch, batch=batch) for batch in range(1, 501)]))
    assert page.locator(ROWS).count() == 200
    click_heading(page, "median")
    assert column(page, 0)[0] == "500"
    page.click("#more")
    assert page.locator(ROWS).count() == 400
    page.fill("[name=search]", "batch=77")
    assert column(page, 0) == ["77"]


def test_history_across_labels_goes_on_across_a_changed_script(opened, tmp_path):
    records = [
        record(time * factor, framework=framework, params={"label.build": name, "workload.path.sha256": name})
        for name, time in (("b9", 0.01), ("b10", 0.01), (AWKWARD[0], 0.02))
        for framework, factor in (("torch", 1), ("jax", 3))
    ]
    page = opened(save(tmp_path / "store", records))
    lines = page.locator("#history > svg polyline").evaluate_all(
        "all => all.map(each => [...each.points].map(p => p.y))"
    )
    assert [(first == second > third) for first, second, third in lines] == [True, True]
    assert page.locator("#history > svg text").all_text_contents()[-4:] == ["b9", "b10", AWKWARD[0][:16], "label.build"]


def test_history_across_calls_names_their_commits(opened, tmp_path):
    records = [record(edits={"sweep_id": name, "labels": {"commit": name * 40}}) for name in "abc"]
    marks = opened(save(tmp_path / "store", records)).locator("#history > svg title").all_text_contents()
    assert [mark.split("commit ")[1] for mark in marks] == [f"{name * 12}: 10.0 ms" for name in "abc"]


def test_the_page_gives_the_verdict_of_versus(opened, harness):
    call = harness("versus", "batch=1,64", "model=tiny", "threads=1", "measure.steps=50")
    assert opened(call.store).inner_text("#versus li") == call.stdout.splitlines()[0]
