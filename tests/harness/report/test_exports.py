"""Users' text stays text, and numbers stay numbers, in every format."""

import csv
import html
import io
import re
import shutil
import subprocess

import openpyxl
import pytest
from markdown_it import MarkdownIt

from harness.report.text import shell_word
from tests.harness.report.records import AWKWARD, record, save

# A tab is spelled out, like every control character but the newline.
AS_SHOWN = {text.replace("\t", "\\t") for text in AWKWARD}


def rows_of(text, delimiter=","):
    return list(csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter))


def cells_of(sheet):
    headings, *rows = sheet.iter_rows()
    return [{heading.value: cell for heading, cell in zip(headings, row, strict=True)} for row in rows]


def unguarded(texts):
    """Without the apostrophe that keeps a spreadsheet from reading a formula, and the space that does so for XML."""
    return {text.removeprefix("'").rstrip(" ") for text in texts}


def test_json(reported, awkward_store):
    points = reported(awkward_store, "--json").json["points"]
    assert {point["model"] for point in points} == {point["reason"] for point in points} - {None} == set(AWKWARD)


def test_the_terminal_gets_no_control_character(reported, compared, awkward_store):
    save(awkward_store, [record(model="\x1b[2J\r\u202e", status="oom", reason="\x1b]0;title\x07")])
    for output in (reported(awkward_store), compared(awkward_store, "--by", "dtype=float32,int8")):
        assert output.stdout.replace("\n", "").isprintable()
        assert all(text in output.stdout for text in ("\\x1b[2J", "two\\nlines", AWKWARD[0], AWKWARD[6]))


@pytest.mark.parametrize("layout", [[], ["--columns", "model"]])
def test_markdown(reported, awkward_store, layout):
    text = reported(awkward_store, "--markdown", "-", "--title", AWKWARD[0], *layout).stdout
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    ours = {"h1", "h2", "p", "ul", "li", "br", "table", "thead", "tbody", "tr", "th", "td", "strong"}
    assert set(re.findall(r"<(\w+)", page)) <= ours
    assert "<strong>bold" not in page
    cells = {html.unescape(cell.replace("<br>", "\n")) for cell in re.findall(r"<td[^>]*>(.*?)</td>", page)}
    assert {f"crashed - {text}" for text in AS_SHOWN} <= cells


def test_markdown_holds_no_home_path(reported, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "ada"))
    params = {"workload.params.data": f"{home}/a b", "framework.env.PLACE": "/Users/ada.l/x"}
    slow = [record(time, params=params, round=number) for number, time in enumerate((0.01, 0.03, 0.01))]
    save(home / "store", [*slow, record(batch=2, status="crashed", reason='File "/home/ada/loop.py" is at fault')])
    text = reported(home / "store", "--markdown", "-").stdout
    assert ("/ada" in text, "/loop.py" in text) == (False, True)
    [command] = re.findall(r"```sh\nrigbench (.*)", text)
    words = subprocess.run(["bash", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True, timeout=60)
    assert {f"workload.params.data={home}/a b", f"output={home}/store"} <= set(words.stdout.splitlines())


@pytest.mark.parametrize("text", [*AWKWARD, "\x1b\x01'\\", "\udcff"], ids=ascii)
def test_a_shown_argument_reaches_the_program_unchanged(text):
    word = shell_word(text)
    assert word.isprintable()
    echoed = subprocess.run(["bash", "-c", f"printf %s {word}"], capture_output=True, check=True, timeout=900).stdout
    assert echoed.decode(errors="surrogateescape") == text


def test_dl_benchmarks_columns(reported, tmp_path):
    save(tmp_path, [record(batch=8, dtype="int8", samples=[0.1, 0.1, 0.4]), record(model="vgg", status="oom")])
    text = reported(tmp_path, "--dl-benchmark-csv", "-").stdout
    assert text.splitlines()[0] == (
        '"Status";"Task type";"Topology name";"Dataset";"Framework";"Inference Framework";"Input blob sizes";'
        '"Precision";"Batch size";"Mode";"Parameters";"Infrastructure";"Average time of single pass (s)";"Latency";'
        '"FPS";"BATCH FPS";"Error type"'
    )
    assert all(line.count('";"') == 16 for line in text.splitlines())
    good, bad = rows_of(text, ";")
    assert [good[name] for name in ("Status", "Precision", "Input blob sizes", "Framework")] == [
        *("Success", "INT8", "8x3x227x227", "onnx")
    ]
    assert [float(good[name]) for name in ("Latency", "FPS", "BATCH FPS")] == pytest.approx([0.1, 40, 80])
    assert "Some CPU" in good["Infrastructure"]
    assert (bad["Status"], bad["FPS"], bad["Error type"]) == ("Failed", "", "oom: It ended oom.")


def test_a_shaped_table_in_csv_and_xlsx(reported, tmp_path):
    store = save(tmp_path / "store", [record(0.02, status="wrong"), record(status="oom", dtype="int8")])
    text = reported(store, "--rows", "model", "--columns", "dtype", "--csv", "-", "--xlsx", tmp_path / "a.xlsx").stdout
    [row] = rows_of(text)
    assert (row["float32: median_s"], row["int8: status"]) == ("0.02", "oom: It ended oom.")
    [cells] = cells_of(openpyxl.load_workbook(tmp_path / "a.xlsx")["Table"])
    assert cells["float32\nmedian (ms)"].value == 20
    assert "wrong" in cells["float32\nmedian (ms)"].number_format
    assert cells["int8\nmedian (ms)"].value == "oom: It ended oom."


def through_libreoffice(file, *options):
    """What LibreOffice makes of a file, with any formula in it worked out."""
    office = shutil.which("soffice")
    assert office, "Install LibreOffice Calc."
    profile, converted = file.parent / "profile", file.parent / "converted"
    command = [office, f"-env:UserInstallation={profile.as_uri()}", "--headless", *options, "--convert-to", "xlsx"]
    subprocess.run([*command, "--outdir", converted, file], check=True, capture_output=True, timeout=900)
    return openpyxl.load_workbook(converted / f"{file.stem}.xlsx")


@pytest.mark.system
def test_libreoffice_reads_text_as_text_and_numbers_as_numbers(reported, awkward_store, tmp_path):
    plain, theirs, workbook = tmp_path / "plain.csv", tmp_path / "theirs.csv", tmp_path / "book.xlsx"
    reported(awkward_store, "--csv", plain, "--dl-benchmark-csv", theirs, "--xlsx", workbook)
    # The separator, the quote and UTF-8, as the import dialog proposes them. Formulas are evaluated.
    importing = "--infilter=CSV:{},34,76,1,,1033,false,true,false,false,false,0,true"
    book = through_libreoffice(workbook)
    for sheet, name, time, value in [
        (through_libreoffice(plain, importing.format(ord(","))).active, "model", "median_s", 0.0125),
        (through_libreoffice(theirs, importing.format(ord(";"))).active, "Topology name", "Latency", 0.0125),
        (book["Data"], "model", "median_s", 0.0125),
        (book["Table"], "model", "median (ms)", 12.5),
    ]:
        rows = cells_of(sheet)
        assert not [cell.value for row in rows for cell in row.values() if cell.data_type == "f"]
        assert unguarded(row[name].value for row in rows) == AS_SHOWN
        assert [row[time].value for row in rows] == [value, None] * len(AWKWARD)
        assert {f"crashed: {text}" for text in AS_SHOWN} <= {
            f"crashed: {each}" if "reason" in row else each
            for row in rows[1::2]
            for each in unguarded([(row.get("reason") or row.get("Error type") or row["status"]).value])
        }
