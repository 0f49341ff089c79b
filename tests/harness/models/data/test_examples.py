"""The readers that a pack shares with a run: they pass over labels, and read WAV files as SciPy does."""

import struct

import numpy as np
import pytest
from scipy.io import wavfile

from harness.config.spec import ModelSpec
from harness.contract.items import kind_of, load_example, read_examples
from harness.errors import UsageError
from harness.models.data.items import text_column_of
from tests.calls import write


@pytest.mark.parametrize(
    "content",
    ["text,label\na,\nb,odd\n", "words,label\na,1\nb,\n", "target,words,category\n1,a,2\n1,b,2\n", "text\na\n\nb"],
)
def test_labels_are_no_fault(tmp_path, content):
    items = read_examples(write(tmp_path / "a.csv", content), "text")
    assert (items.values, items.places[0]) == (["a", "b"], f"row 2 of {tmp_path / 'a.csv'}")


def test_a_column_that_only_the_labels_key_showed_is_found_again(tmp_path):
    spec = ModelSpec(name="hub", input=write(tmp_path / "a.csv", "Stars,words\n5,a\n"), label_column="stars")
    assert read_examples(spec.input, "text", text_column_of(spec)).values == ["a"]


def test_folders_are_listed_whatever_their_layout(tmp_path):
    files = [str(write(tmp_path / name, "")) for name in ("loose.png", "test/cat/1.png", "train/2.jpg")]
    assert read_examples(tmp_path, kind_of(tmp_path)).values == files


@pytest.mark.parametrize(
    ("name", "content", "column", "message"),
    [
        ("a.csv", "text,label\n,1\n", None, "row 2 of .* has no text"),
        ("a.csv", "sep=;\n", None, "holds no example"),
        ("a.csv", "text\na\n", "body", "has no column 'body'"),
        ("a.csv", "a\x1b[2J,b\n1,2\n", None, r"Its columns are 'a\\x1b\[2J'"),
        ("a.txt", "a\n", "body", "model.text_column names a column"),
        ("a.txt", None, None, "can't be read"),
        ("a.png", None, None, "can't be read"),
    ],
)
def test_a_fault_is_named(tmp_path, name, content, column, message):
    path = write(tmp_path / name, content) if content else tmp_path / name
    with pytest.raises(UsageError, match=message):
        read_examples(path, kind_of(path), column)


def wav(data, width, channels=1, encoding=1, order="<", extensible=False):
    """Returns a WAV file with an odd-sized chunk before its samples."""
    frame = width * channels
    tag = 0xFFFE if extensible else encoding
    fields = struct.pack(f"{order}HHIIHH", tag, channels, 8000, 8000 * frame, frame, 8 * width)
    if extensible:
        fields += struct.pack("<HHII", 22, 8 * width, 0, encoding) + bytes.fromhex("00001000800000aa00389b71")
    chunks = {b"fmt ": fields, b"LIST": b"odd", b"data": data}
    body = b"".join(
        name + struct.pack(f"{order}I", len(each)) + each + b"\0" * (len(each) % 2) for name, each in chunks.items()
    )
    return (b"RIFF" if order == "<" else b"RIFX") + struct.pack(f"{order}I", len(body) + 4) + b"WAVE" + body


NOISE = np.random.default_rng(0).bytes(720)
FLOATS = np.random.default_rng(0).uniform(-1, 1, 90)


@pytest.mark.parametrize(
    "content",
    [
        *(wav(NOISE, width, channels) for width in (1, 2, 3, 4, 5, 8) for channels in (1, 3)),
        *(wav(NOISE, width, order=">") for width in (2, 3)),
        wav(NOISE, 3, 2, extensible=True),
        wav(FLOATS.astype("<f4").tobytes(), 4, 2, encoding=3, extensible=True),
        wav(FLOATS.tobytes(), 8, encoding=3),
        b"RF64\xff\xff\xff\xffWAVEds64"
        + struct.pack("<IQQQI", 28, 804, 720, 360, 0)
        + wav(NOISE, 2)[12:].replace(b"data\xd0\2\0\0", b"data\xff\xff\xff\xff"),
    ],
    ids=range(18),
)
def test_a_sound_has_the_very_bytes_that_scipy_gives(tmp_path, content):
    (tmp_path / "a.wav").write_bytes(content)
    rate, stored = wavfile.read(tmp_path / "a.wav")
    expected, half = stored.astype(np.float32), 2.0 ** (8 * stored.dtype.itemsize - 1)
    if stored.dtype.kind != "f":
        expected = (expected - half * (stored.dtype.kind == "u")) / half
    found = load_example("sound", str(tmp_path / "a.wav"))
    assert (found[0], found[1].tobytes()) == (rate, expected.reshape(len(stored), -1).mean(axis=1).tobytes())


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"ID3 and an MP3",
        wav(NOISE, 2)[:-100],
        wav(NOISE, 2)[:30],
        wav(b"", 2),
        wav(NOISE, 2, channels=0),
        wav(NOISE, 1, encoding=7),
        wav(np.float32([np.nan]).tobytes(), 4, encoding=3),
    ],
    ids=range(8),
)
def test_a_damaged_sound_is_named(tmp_path, content):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(UsageError, match=r"a\.wav is damaged"):
        load_example("sound", str(tmp_path / "a.wav"))
