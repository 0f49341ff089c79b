import pytest

from harness.credentials import masked
from tests.calls import BRIEF, write

SECRETS = {
    "OPENAI_APIKEY": "plain-looking-1",
    "GITHUB_PAT": "plain-looking-2",
    "DB_PWD": "plain-looking-3",
    "AUTHORIZATION": "Bearer plain-looking-4",
    "HARMLESS_NAME": "hf_" + "plainLooking5" * 2,
    "DATABASE": "postgres://me:plain-looking-6@127.0.0.1/db",
}
SETTINGS = {"MAX_NEW_TOKENS": "16", "TOKENIZERS_PARALLELISM": "false"}


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        *((name, value, True) for name, value in SECRETS.items()),
        *((name, value, False) for name, value in SETTINGS.items()),
        ("DB_PASSWORD", "1234", True),
        ("HF_TOKEN_PATH", "/run/token", False),
        ("USE_AUTH", "true", False),
        ("PATTERN", "checkerboard", False),
        ("KEYBOARD", "dvorak", False),
    ],
)
def test_a_variable_is_judged_by_its_name_and_its_value(name, value, is_secret):
    assert (masked({name: value})[name] != value) == is_secret


def test_no_secret_reaches_the_store_the_page_or_the_terminal(harness, tmp_path):
    tells = "import os\ndef step():\n    print(dict(os.environ))\n    raise ValueError([os.environ[n] for n in {}])"
    write(tmp_path / "mine.py", tells.format([*SECRETS, "SHELLS_TOKEN"]))
    settings = [f"framework.env.{name}={value}" for name, value in (SECRETS | SETTINGS).items()]
    call = harness("workload.path=mine.py", *settings, *BRIEF, env={"SHELLS_TOKEN": "plain-looking-7"})
    assert "ValueError" in call.record["reason"]
    report = harness("report", "--html", "outputs/page.html", "--csv", "outputs/table.csv")
    stored = [file.read_text() for file in call.store.rglob("*") if file.is_file()]
    for text in (*stored, call.stdout, call.stderr, report.stdout):
        assert "plain-looking" not in text
        assert "plainLooking" not in text
    assert {name: call.record["request"]["params"][f"framework.env.{name}"] for name in SETTINGS} == SETTINGS
    assert "MAX_NEW_TOKENS was kept secret" not in harness("replay", call.folders[0]).stderr
