"""The page as someone reads it who was sent it, on a laptop and on a phone."""

import pytest

from tests.harness.report.records import AMD, INTEL, record, rounds, save

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("real_store")]

ROWS = "#table > tbody > tr:not(.detail)"
FRAME = "#results > .scrolls"
DRIFT = {"kind": "drift", "message": "The last third of the steps was 9% slower.", "remedy": "Let the machine cool."}
SHARED = {"kind": "shared_gpu", "message": "1 other process used the GPU.", "remedy": "Stop the other work."}
WITH_A_GPU = INTEL | {"gpu": ["NVIDIA H100 80GB HBM3"]}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Two machines of one name. The fastest answer is wrong, memory runs out once, and one point loses a round."""
    records = []
    for batch in (1, 8, 64, 128):
        for framework, pace in (("onnxruntime", 1), ("openvino", 1.25), ("torch", 2)):
            for dtype, gain in (("float32", 1), ("int8", 2)):
                common = {"model": "resnet50", "batch": batch, "framework": framework, "dtype": dtype}
                time = 0.02 * batch * pace / gain
                drifts = {"warnings": [DRIFT]} if (batch, framework, dtype) == (8, "torch", "int8") else {}
                records += rounds(3, time, edits={"host": AMD} | drifts, **common)
                records += rounds(3, time * 1.5, edits={"host": WITH_A_GPU}, **common)
        on_gpu = {"host": WITH_A_GPU, "gpu": {"driver": "580.65"}, "memory.device_peak_bytes": (218 + batch) * 2**20}
        common = {"model": "resnet50", "batch": batch, "framework": "torch", "device": "cuda"}
        records += rounds(3, 0.002 * batch**0.5, edits=on_gpu | {"warnings": [SHARED] * (batch == 1)}, **common)
        if batch == 1:
            records += rounds(3, 0.001, dtype="float16", status="wrong", edits=on_gpu, **common)
        if batch == 128:
            records += [record(status="oom", dtype="float64", edits=on_gpu | {"memory.where": "device"}, **common)]
    records += [record(status="crashed", model="resnet50", round=3, batch=64, edits={"host": AMD})]
    return save(tmp_path_factory.mktemp("two-machines"), records)


@pytest.fixture(params=[(1280, 800), (390, 844)], ids=["laptop", "phone"])
def page(request, opened, store):
    return opened(store, size=request.param, permissions=["clipboard-read"])


def box(locator):
    found = locator.bounding_box()
    return found["x"], found["y"], found["x"] + found["width"], found["y"] + found["height"]


def is_in_view(page, locator):
    left, top, right, bottom = box(locator)
    # A page scrolls by whole pixels, and its boxes lie on fractions of one.
    return left > -1 and top > -1 and right <= page.viewport_size["width"] and bottom <= page.viewport_size["height"]


def state(page):
    """What the controls say, and what the table shows."""
    fields = page.locator("#filters :is(input, select)").evaluate_all("all => all.map(each => each.value)")
    return list(filter(None, fields)), page.locator(ROWS).all_inner_texts(), page.locator(".panel h3").all_inner_texts()


def test_the_answer_comes_first_and_then_the_failures(page):
    card = page.locator("#answer article").first
    assert is_in_view(page, card)
    assert card.locator("h2").inner_text() == "Fastest correct at batch=1"
    winner, second, *_ = card.locator("li").all_text_contents()
    assert winner.startswith("torch, cuda, float32, box (Xeon 8375C) 2 ms")
    assert float(second.split()[-1].rstrip("\u00d7")) == pytest.approx(5, rel=0.01)
    assert box(card)[1] < box(page.locator("#failures"))[1] < box(page.locator("#table"))[1]
    assert page.inner_text("#failures h2").startswith("3 of 54 points failed: 1 wrong, 1 with a failed round, 1 oom.")
    assert page.locator("#table td.best", has_text="fastest").count() == 4
    card.locator("a").first.click()
    assert "cuda" in page.inner_text("tr.open")
    assert is_in_view(page, page.locator(".panel h3"))


def test_a_table_of_ones_own_marks_the_winners_too(opened, store):
    assert opened(store, "--rows", "batch", "--columns", "framework").locator("#table .tag.best").count() == 4


def test_nothing_is_pushed_off_the_screen_or_clipped(page):
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#table td").evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
    assert page.locator("#setup dt", has_text="Machine").all_inner_texts() == [
        *("Machine box (EPYC 7B13)", "Machine box (Xeon 8375C)")
    ]
    if width == 1280:
        assert box(page.locator("#table"))[2] <= width
        assert page.locator("#table td").get_by_text("282", exact=True).count() == 1


@pytest.mark.parametrize("layout", [[], ["--columns", "framework", "--values", "median,fps"]])
def test_a_phone_shows_each_rows_setup_with_its_titled_figures(opened, store, layout):
    page = opened(store, *layout, size=(390, 844))
    cells = page.locator(ROWS).evaluate_all(
        """rows => rows.map(row => [...row.cells].filter(cell => cell.textContent.trim().length > 1)
            .map(cell => cell.getBoundingClientRect().toJSON()))"""
    )
    for row in cells:
        assert all(each["width"] and each["left"] >= 0 and each["right"] <= 390 for each in row)
        assert max(each["bottom"] for each in row) - min(each["top"] for each in row) < 300
    page.fill("[name=search]", "batch=8 framework=torch dtype=int8 EPYC")
    titled = page.locator(f"{ROWS} > *").evaluate_all(
        "all => all.map(cell => getComputedStyle(cell, '::before').content + cell.textContent.trim())"
    )
    assert {'"batch="8', f'"{"torch " * bool(layout)}median (ms)"drift160'} <= set(titled)
    page.click("text=Clear")
    page.locator("#table > thead button", has_text="batch").dblclick()
    assert "128" in page.locator(ROWS).first.inner_text()


def test_a_phone_prints_the_table_in_columns(opened, store):
    fits = []
    for width in (1280, 390):
        page = opened(store, size=(width, 844))
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        assert page.locator(ROWS).first.evaluate("row => getComputedStyle(row).display") == "table-row"
        fits.append(page.get_attribute("body", "class"))
    assert fits == ["wide"] * 2


def test_headings_and_the_first_column_stay_in_view(opened, store):
    page = opened(store, size=(760, 800))
    frame = page.locator(FRAME)
    frame.evaluate("frame => { frame.scrollIntoView(); frame.scrollTo(9999, 9999); }")
    assert frame.evaluate("frame => frame.scrollTop") > 300
    for cell in (page.locator("#table > thead th").last, page.locator(ROWS).last.locator("th").first):
        assert is_in_view(page, cell)
        left, top, right, bottom = box(cell)
        middle = [(left + right) / 2, (top + bottom) / 2]
        assert cell.evaluate("(cell, [x, y]) => cell.contains(document.elementFromPoint(x, y))", middle)


def test_chart_labels_differ_and_can_be_read(page):
    names = page.locator("#times .name").all_inner_texts()[1:]
    assert len(set(names)) == len(names) == 53
    heights = page.locator("#charts text, #times .name:not(:empty)").evaluate_all(
        "all => all.map(each => each.getBoundingClientRect().height)"
    )
    assert len(heights) > len(names) + 10
    assert min(heights) >= 11


def test_long_names_that_differ_in_the_middle_stay_apart(opened, tmp_path):
    names = [f"{'a' * 40}{number}{'z' * 50}" for number in range(5)]
    page = opened(save(tmp_path / "store", [record(model=name) for name in names]), size=(390, 844))
    assert page.locator("#times .name").all_inner_texts()[1:] == names
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_address_keeps_filters_order_and_the_open_row(page):
    states = [state(page)]
    for act in (
        lambda: page.select_option("[name=framework]", "torch"),
        lambda: page.locator("[name=search]").press_sequentially("batch=8"),
        lambda: page.locator("#table > thead button", has_text="median").click(),
        lambda: page.locator(ROWS).nth(1).locator("th").first.click(),
    ):
        act()
        assert state(page) not in states
        states.append(state(page))
    page.reload()
    assert state(page) == states[-1]
    sent = page.context.new_page()
    sent.goto(page.url)
    assert state(sent) == states[-1]
    page.goto("about:blank")
    for earlier in reversed(states):
        page.go_back()
        assert state(page) == earlier


def test_the_links_at_the_top_keep_the_view(opened, tmp_path):
    records = [
        record(batch * pace, batch=batch, framework=framework)
        for batch in range(1, 161)
        for framework, pace in (("jax", 1), ("torch", 2), ("nnabla", 3))
    ]
    page = opened(save(tmp_path / "store", [*records, record(status="oom", batch=999, framework="jax")]))
    page.fill("[name=search]", "framework=jax,torch")
    page.locator("#table > thead button", has_text="median").dblclick()
    page.click("#more")
    page.locator(ROWS).first.click()
    fields, rows, panels = state(page)
    assert (len(rows), panels) == (321, ["torch, batch=160"])
    link = page.locator("#answer a").first
    sent = page.context.new_page()
    sent.goto(link.evaluate("link => link.href"))
    link.click()
    assert state(page) == (fields, rows, [*panels, "jax, batch=1"])
    assert (state(sent)[0], state(sent)[2]) == (fields, [*panels, "jax, batch=1"])
    for each in (page, sent):
        assert is_in_view(each, each.locator(".panel h3").last)
    page.click("#failures li a")
    assert (len(state(page)[1]), len(state(page)[2])) == (321, 3)
    page.go_back()
    assert state(page)[2] == [*panels, "jax, batch=1"]


def test_showing_only_the_failures_keeps_a_status_that_was_chosen(page):
    page.select_option("[name=status]", "ok")
    assert page.inner_text("#failures h2").startswith("1 of 52 points failed")
    page.click("#all-failures")
    assert page.locator("#table .tag.bad").all_inner_texts() == ["1 of 4 rounds crashed"]
    assert page.locator(ROWS).count() == 1


def test_the_charts_follow_the_table_and_the_outliers_are_folded(opened, tmp_path):
    slow = {"round": 3, "edits": {"warnings": [DRIFT]}}
    records = [each for n in range(1, 61) for each in (*rounds(3, batch=n), record(0.02, batch=n, **slow))]
    page = opened(save(tmp_path / "store", records))
    assert 0 < box(page.locator("#times"))[1] - box(page.locator("#results"))[3] < 50
    assert page.inner_text("#outliers") == "Outliers (60)"
    page.select_option("[name=batch]", "60")
    page.click("#outliers summary")
    assert page.inner_text("#outliers summary") == "Outliers (1)"
    [command] = page.locator("#outliers pre >> visible=true").all_inner_texts()
    assert command.startswith("rigbench framework=onnxruntime ")
    assert " batch=60 " in command


def test_rounds_of_several_calls_are_told_apart_with_all_their_warnings(opened, reported, tmp_path):
    def run(call, turn):
        warnings = [DRIFT | {"message": f"It slowed by {call}{turn}%."}, *[SHARED] * (turn == 1)]
        return record(
            0.02 if (call, turn) == (2, 3) else 0.01, round=turn, edits={"sweep_id": f"s{call}", "warnings": warnings}
        )

    store = save(tmp_path / "store", [run(call, turn) for call in (1, 2) for turn in range(4)])
    page = opened(store)
    page.locator(ROWS).click()
    names = [f"{turn} of call {call}" for call in (1, 2) for turn in range(4)]
    assert page.locator(".rounds td:first-child").all_inner_texts() == names
    assert page.locator(".warning li").all_inner_texts() == [
        *(f"Round {name}: It slowed by {name[-1]}{name[0]}%." for name in names),
        "Rounds 1 of call 1, 1 of call 2: 1 other process used the GPU.",
    ]
    assert page.inner_text(".panel").count(DRIFT["remedy"]) == 1
    assert "round 1 of call 2" in page.inner_text("#warnings")
    assert "Round 3 of call 2 took 20 ms" in page.text_content("#outliers")
    assert "Round 3 of call 2 took 20 ms" in reported(store, "--explain").words
    dates = page.locator("#history > svg text").all_text_contents()[-3:-1]
    assert len(set(dates)) == 2


def test_a_link_to_what_the_page_does_not_have_shows_everything(page):
    page.goto(f"{page.url}#framework=gone&sort=x&open=nothing&status=constructor")
    assert (state(page)[0], page.locator(ROWS).count()) == ([], 54)


def test_one_filter_lists_all_failures(page):
    page.click("#all-failures")
    assert page.locator("[name=status] option:checked").inner_text() == "any failure"
    assert sorted(page.locator("#table .tag.bad").all_inner_texts()) == ["1 of 4 rounds crashed", "oom", "wrong"]
    assert page.locator(ROWS).count() == 3


@pytest.mark.parametrize(("typed", "count"), [("batch=1", 14), ("batch=1,8", 27), ("batch=12", 0), ("dtype=float1", 0)])
def test_a_search_for_a_value_takes_it_whole(opened, store, typed, count):
    page = opened(store)
    page.fill("[name=search]", typed)
    assert page.locator(ROWS).count() == count


def test_warnings_name_their_runs_mark_their_rows_and_follow_the_filter(page):
    assert page.locator("#table .tag.warned").all_inner_texts() == ["drift", "shared gpu"]
    assert "torch, cpu, int8, batch=8, box (EPYC 7B13), round 2: The last third" in page.inner_text("#warnings")
    page.select_option("[name=device]", "cuda")
    assert page.locator("#warnings b").all_inner_texts() == ["shared_gpu"]
    page.locator("#warnings a").first.click()
    assert "1 other process used the GPU." in page.inner_text(".panel")
    page.select_option("[name=batch]", "64")
    assert page.locator("#warnings").is_hidden()


def test_the_panel_opens_in_view_and_the_keyboard_copies_its_command(page):
    page.locator(ROWS).nth(5).locator("td").last.click()
    assert is_in_view(page, page.locator(".panel h3"))
    page.locator(ROWS).nth(5).locator("td[tabindex]").focus()
    for _ in range(3):
        if not page.evaluate("document.activeElement.matches('.copy')"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.inner_text(".copy") == "Copied"
    assert is_in_view(page, page.locator(".copy"))
    assert page.evaluate("navigator.clipboard.readText()") == page.inner_text(".command")
    assert page.inner_text(".command").startswith("rigbench framework=")


def test_a_print_says_which_filters_apply(page):
    page.select_option("[name=dtype]", "int8")
    page.fill("[name=search]", "batch=8")
    page.emulate_media(media="print")
    assert page.locator("#filters").is_hidden()
    assert page.inner_text("#count") == "6 of 54 rows pass the filters (dtype: int8; search: batch=8)."
    page.emulate_media(media="screen")
    page.click("text=Clear")
    page.emulate_media(media="print")
    assert page.locator(FRAME).evaluate("frame => frame.clientHeight >= frame.scrollHeight")
