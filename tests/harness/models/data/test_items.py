"""Tables and folders as people save them give the same examples, or a message that names the row."""

import numpy as np
import pytest
from PIL import Image

from harness.config.spec import ModelSpec
from harness.contract.images import open_image
from harness.errors import UsageError
from harness.models.data.arrays import UsersData
from harness.models.data.items import kind_of, read_items, require_readable
from harness.models.data.labels import class_names, match_labels
from tests.calls import write

TEXTS, LABELS = ["Fine, really", 'A "dull" café', "NA"], ["1", "0", "0"]


def read(path, **keys):
    spec = ModelSpec(name="hub", input=path, **keys)
    require_readable(spec)
    return read_items(spec, kind_of(path))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n"Fine, really",1\n"A ""dull"" café",0\nNA,0\n'),
        ("a.CSV", '\ufeff\r\n Label ;TEXT;\r\n1;Fine, really ;\r\n;;\r\n\r\n0;A "dull" café;\r\n0;NA;'),
        ("a.csv", ',sentence,label,class\n0, "Fine, really",1,x\n1,"A ""dull"" café",0,y\n2,NA,0,y\n'),
        ("a.tsv", 'words\tlabel\nFine, really\t1\nA "dull" café\t0\nNA\t0\n'),
        ("a.tsv", '"text"\t"label"\n"Fine, really"\t1\n"A ""dull"" café"\t0\nNA\t0\n'),
        ("a.csv", 'sep=;\ntext;label\nFine, really;1\nA "dull" café;0\nNA;0\n'),
        (
            "a.jsonl",
            '{"text": "Fine, really", "label": 1}\n\n{"label": 0, "text": "A \\"dull\\" caf\\u00e9"}\n'
            '{"text": "NA", "label": "0", "other": [1]}',
        ),
    ],
)
def test_each_way_of_saving_gives_the_same(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    items = read(tmp_path / name)
    assert (items.values, items.labels) == (TEXTS, LABELS)


def test_quotes_in_plain_tab_separated_values_join_no_rows(tmp_path):
    texts = ['"Jaws" is great', '"an open one', 'a disc of 12"']
    assert read(write(tmp_path / "a.tsv", "text\tlabel\n" + "".join(f"{each}\t1\n" for each in texts))).values == texts


def test_images_come_as_a_viewer_shows_them(tmp_path):
    Image.new("RGBA", (1, 1)).save(tmp_path / "clear.png")
    Image.fromarray(np.uint16([[32896]])).save(tmp_path / "deep.png")
    assert [open_image(str(tmp_path / name), "L").getpixel((0, 0)) for name in ("clear.png", "deep.png")] == [255, 128]
    Image.fromarray(np.float32([[0.5]])).save(tmp_path / "float.tif")
    with pytest.raises(UsageError, match="in no known range"):
        open_image(str(tmp_path / "float.tif"))


def test_the_parts_of_a_data_set_are_no_classes(tmp_path):
    for name in ("train/cat/1.png", "val/dog/2.png"):
        write(tmp_path / name, "")
    with pytest.raises(UsageError, match="parts of a data set"):
        read(tmp_path)


def test_lines_of_text_and_columns_by_name(tmp_path):
    assert read(write(tmp_path / "a.txt", "one, two\n\n three\n")).values == ["one, two", "three"]
    table = write(tmp_path / "a.csv", 'title,body,stars,label\nA,"b\nc",5,\n')
    named = read(table, text_column="Body", label_column="stars")
    assert (named.values, named.labels) == (["b\nc"], ["5"])
    assert read(table, text_column="title").labels is None


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "holds no example"),
        ("a.csv", b"text,label\n,\n", "holds no example"),
        ("a.csv", b"I loved it\nI did not\n", "has no column 'text'. Its columns are 'I loved it'"),
        ("a.csv", b"text,review,label\na,b,1\n,b,0\n", "row 3 of .* has no text in the column text"),
        ("a.csv", b"text,label\na,\n,1\n", "row 2 of .* has no label"),
        ("a.csv", b"review,comment\na,b\n", "has both review and comment. Choose with model.text_column"),
        ("a.csv", b'text,label\n"a\nb",1\nc\n', "row 3 of .* has no label"),
        ("a.csv", b"\ntext,label\na,1\nb, and c,1\n", "row 4 of .* has 3 fields, and the first has 2"),
        ("a.csv", b"text\nfine, really\n", "row 2 of .* has 2 fields"),
        ("a.csv", b'text,label\na,1\n"open,1\nb,0\n', "by line 4 of .* quote"),
        ("a.csv", b'text,label\n"Well" he said,1\nb,0\n', "by line 2 of .* quote"),
        ("a.csv", b"question,sentence,label\na,b,1\n", "seems to hold pairs, in question and sentence"),
        ("a.csv", b"text,text\na,b\n", "two columns named 'text'"),
        ("a.csv", b"text\na\ncaf\xe9\n", "line 3 of .* is not UTF-8"),
        ("a.txt", "hello".encode("utf-16-le"), "is not text in UTF-8"),
        ("a.txt", b"a\n" + b"b" * 200_000, "line 2 of .* is too long"),
        ("a.csv", b"text\na\n" + b"b" * 200_000, "line 3 of .* is too long"),
        ("a.txt", b"a\n" * 1_000_002, "more than 1,000,000 lines"),
        ("a.jsonl", b'{"text": "a"}\n["b"]\n', "line 2 of .* is no JSON object"),
        ("a.jsonl", b'{"text": "a"}\n{"txt": "b"}\n', "line 2 of .* has no text"),
        ("a.jsonl", b'{"text": "a", "label": [1, 2]}', "line 1 of .* holds several values as its label"),
        ("a.jsonl", b'{"text": "\\ud83d"}', "line 1 of .* half of a character"),
        ("a.xlsx", b"PK", "reads no .xlsx file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_named_with_its_row(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / name)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as stream:
        stream.truncate(2**35)
    with pytest.raises(UsageError, match="larger than 256 MiB"):
        read(tmp_path / "a.csv")


def test_a_folder_gives_its_subfolders_as_labels_and_passes_over_litter(tmp_path):
    for name in ("dog/1.JPG", "cat/deep/2.png", "cat/.DS_Store", "cat/._2.png", "__MACOSX/cat/3.png", "README.txt"):
        write(tmp_path / name, "")
    (tmp_path / "dog/again").symlink_to(tmp_path)
    assert read(tmp_path).labels == ["cat", "dog"]
    write(tmp_path / "stray.png", "")
    with pytest.raises(UsageError, match=r"stray\.png lies in no class's subfolder"):
        read(tmp_path)
    assert read(tmp_path, label_column="none").labels is None
    write(tmp_path / "dog/bark.wav", "")
    with pytest.raises(UsageError, match="both images and sounds"):
        read(tmp_path)


def matched(labels, id2label=None, count=3, kind="text"):
    data = UsersData(path="f", sha256="", files={}, labels=labels, kind=kind, places=["row 2", "row 3", "row 4"])
    return match_labels(data, class_names({"id2label": id2label}), count)


def test_labels_match_by_name_or_by_number():
    names = {"0": "NEGATIVE", "1": "tabby, tabby cat", "2": "so_so"}
    assert matched(["negative", "Tabby Cat", "so so"], names) == [0, 1, 2]
    assert matched(["2", "1.0", "LABEL_0"], names) == [2, 1, 0]
    assert matched(["1", "3", "2"], {"0": "1", "1": "2", "2": "3"}) == [0, 2, 1]
    assert matched(["True", "False"], count=2) == [1, 0]
    assert matched(["pear", "apple", "fig"], kind="image") == [2, 0, 1]


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        (["a", "b", "neutral"], {"id2label": {"0": "a", "1": "b", "2": "c"}}),
        (["1", "2", "3"], {}),
        (["0", "1", "-1"], {}),
        (["a", "b", "crane"], {"id2label": {"0": "a, crane", "1": "b", "2": "crane"}}),
        (["0", "1", "other"], {"kind": "image"}),
    ],
)
def test_an_unknown_label_names_its_row(labels, keys):
    with pytest.raises(UsageError, match=f"row 4 has the label '{labels[2]}'"):
        matched(labels, **keys)
