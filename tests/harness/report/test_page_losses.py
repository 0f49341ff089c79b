"""The page's chart of speed against loss."""

import pytest

from tests.harness.report.records import AWKWARD, LIMITED, quality, record, save, trade_offs

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("real_store")]


def times_of(page, kind):
    return [int(each.split(": ")[1].split()[0]) for each in page.locator(f"#losses li.{kind}").all_text_contents()]


def test_the_chart_marks_the_unbeaten_and_follows_the_filters_on_a_phone(opened, tmp_path):
    page = opened(save(tmp_path / "store", trade_offs()), size=(360, 740))
    # The slower float32 loses less only by the rounding of floats.
    assert [times_of(page, kind) for kind in ("unbeaten", "beaten", "wrong")] == [[5, 7, 12], [14], [4]]
    assert "(beyond the limit)" in page.inner_text("#losses li.wrong")
    assert "leaves out 1 point whose loss is unknown" in page.inner_text("#losses")
    limit, beyond, unproved, proved = (
        page.locator(f"#losses {part}").nth(place).bounding_box()
        for part, place in (("path.limit", 0), *((".interval", place) for place in range(3)))
    )
    assert proved["x"] + proved["width"] < limit["x"] < unproved["x"] + unproved["width"] < beyond["x"]
    assert beyond["y"] > unproved["y"] > proved["y"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.select_option("[name=framework]", "openvino")
    assert times_of(page, "unbeaten") == [7, 14]
    page.select_option("[name=dtype]", "int8")
    assert page.locator("#losses").count() == 0


def test_other_work_and_other_examples_get_other_charts_and_text_stays_text(opened, tmp_path):
    records = [
        record(
            time, batch=batch, params=LIMITED | {"model.input": name, "framework.env.X": f"{name}{time}"}, edits=edits
        )
        for batch in (1, 8)
        for name in AWKWARD[:2]
        for time, edits in ((1, quality(0, spread=0, measure=name)), (2, quality(0, spread=0, measure=name)))
    ]
    page = opened(save(tmp_path / "store", records))
    assert [each.locator("li").count() for each in page.locator("#losses figure").all()] == [2] * 4
    assert f"batch=8 model.input={AWKWARD[1]}" in page.inner_text("#losses")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
