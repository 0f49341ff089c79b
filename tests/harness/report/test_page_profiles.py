"""The page marks and finds the rows that have a profile, and shows the operators that changed."""

import pytest

from tests.harness.report.records import AWKWARD, edited, in_pairs, record, rounds, save, steady

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("real_store")]

ROWS = "#table > tbody > tr:not(.detail)"


def profile(*layers):
    operators = [{"type": kind, "name": name, "seconds": share, "share": share} for kind, name, share in layers]
    return {"profile": {"operators": operators}}


def with_gelu(share):
    return profile(("Conv", "conv1", 1 - share), ("Gelu", AWKWARD[1], share))


def panel(page, search):
    page.fill("[name=search]", search)
    page.locator(ROWS).click()
    return page.locator(".panel")


def test_a_profile_is_a_chart_in_its_rows_panel(opened, tmp_path):
    shares = profile(("Conv", "conv1", 0.4), ("Conv", "conv2", 0.2), (AWKWARD[1], AWKWARD[0], 0.3))
    page = opened(save(tmp_path / "store", [record(edits=shares), record(batch=2)]))
    for row in page.locator(ROWS).all():
        row.locator("td").first.click()
    widths = page.locator(".profile rect").evaluate_all("bars => bars.map(bar => bar.getBBox().width)")
    assert widths == pytest.approx([widths[0], widths[0] / 2], abs=0.1)
    assert widths[0] > 100
    text = page.locator(".profile").text_content()
    assert all(each in text for each in ("Conv \u00d72", "60.0%, 6", AWKWARD[1], "accounts for 90%"))


def test_rows_with_a_profile_are_marked_and_found(opened, tmp_path):
    records = [record(), record(round=1, edits=with_gelu(0.1)), record(batch=2)]
    page = opened(save(tmp_path / "store", [*records, record(batch=3, edits={"profile": {"note": "JAX has none."}})]))
    assert [row.locator(".tag.profiled").count() for row in page.locator(ROWS).all()] == [1, 0, 0]
    page.select_option("[name=status]", label="with a profile")
    assert page.locator(f"{ROWS} > th").all_inner_texts() == ["1"]
    page.click("text=Clear")
    page.fill("[name=search]", "profile")
    assert page.locator(f"{ROWS} > th").all_inner_texts() == ["1"]
    assert "There is no profile. JAX has none." in panel(page, "batch=3").inner_text()


def test_a_panel_names_the_operators_that_changed_in_its_framework(opened, tmp_path):
    records = [
        *rounds(6, 0.01, version="1.16.3", edits=with_gelu(0.1)),
        *rounds(6, 0.015, version="1.32.0", edits=with_gelu(0.4)),
        *rounds(6, 0.005, framework="torch", version="2.13.0", edits=with_gelu(0.9)),
        *rounds(6, 0.1, version="1.16.3", batch=8, edits=with_gelu(0.1)),
        *rounds(6, 0.1, version="1.32.0", batch=8, edits=with_gelu(0.3)),
    ]
    page = opened(save(tmp_path / "store", records))
    for version, other, expected in (("1.32", "1.16.3", [1, 6, 5]), ("1.16", "1.32.0", [6, 1, -5])):
        changes = panel(page, f"version={version} batch=1").locator(".changes")
        assert changes.inner_text().startswith(f"Against version={other}:")
        name, *times = changes.locator("td").all_inner_texts()
        assert name == f"Gelu ({AWKWARD[1]})"
        assert [float(each.replace("\N{MINUS SIGN}", "-")) for each in times] == pytest.approx(expected, rel=0.01)
    assert "Against" not in panel(page, "framework=torch").inner_text()
    close = panel(page, "version=1.32 batch=8").inner_text()
    assert "Against version=1.16.3, the step is too close to call." in close
    assert page.locator(".changes, img").count() == 0


@pytest.mark.parametrize("ratio", [1.5, 1])
def test_a_verdict_names_the_operators_that_compare_does(opened, compared, tmp_path, ratio):
    records = [edited(each, with_gelu(0.1 if each["pair"]["side"] == "A" else 0.4)) for each in in_pairs(steady(ratio))]
    store = save(tmp_path / "store", records)
    page = opened(store)
    said = page.locator("#versus .hint").all_inner_texts()
    changes = panel(page, "threads=2").locator(".changes td").all_inner_texts()
    if ratio == 1:
        assert (said, changes) == ([], [])
        assert "the verdict was same" in page.inner_text(".panel")
    else:
        assert said == [f"Operators that changed: Gelu ({AWKWARD[1]}) from 1.1 ms to 6.6 ms."]
        assert said[0].removesuffix(".") in compared(store).words
        assert changes[1:] == ["1.10", "6.60", "+5.50"]
