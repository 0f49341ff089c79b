import io
import stat
import subprocess
import sys

import pytest

from harness.errors import RigbenchError
from harness.executors import handover
from harness.system.credentials import mask_variables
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
        ("x-api-key", "plain-looking", True),
        ("db.password", "1234", True),
        ("FLAGS", "--fast --password=plain-looking", True),
        ("HEADER", "Authorization: Bearer plain-looking", True),
        ("FLAGS", "--fast --token plain-looking", True),
        ("FLAGS", "--max-tokens 16 --use-auth --fast", False),
        ("CONFIG", '{"api_key": "plain-looking"}', True),
        ("CONFIG", '{"size": "large", "max_tokens": 16}', False),
        ("CONNECTION", "Server=db;Uid=sa;Pwd=plain-looking;", True),
        ("DATABASE", "postgres://me:plain/look#ing@127.0.0.1/db", True),
        ("SOURCE", "https://127.0.0.1:8080/repo.git@main", False),
        ("FLAGS", "floatX=float32,max_tokens=16", False),
        ("total_tokens", "10000000", False),
        ("token_dropout", "1e-05", False),
        ("DATA", "/srv/t/pictures/", False),
    ],
)
def test_a_variable_is_judged_by_its_name_and_its_value(name, value, is_secret):
    assert (mask_variables({name: value})[name] != value) == is_secret


def digest_of(text, home):
    """In a process of its own, as another user or a later call would compute it."""
    command = [sys.executable, "-c", f"from harness.system.credentials import digest; print(digest({text!r}))"]
    return subprocess.run(command, env={"HOME": home}, capture_output=True, text=True, check=True, timeout=60).stdout


def test_a_digest_is_keyed_with_a_file_that_only_its_user_can_read(tmp_path):
    mine, again, others = (digest_of("1234", tmp_path / each) for each in ("me", "me", "other"))
    assert mine == again != others
    [key] = [file for file in (tmp_path / "me").rglob("*") if file.is_file()]
    assert stat.S_IMODE(key.stat().st_mode) == 0o600


def test_without_a_place_for_the_key_no_digest_can_be_computed_again(tmp_path):
    home = write(tmp_path / "a file", "")
    assert digest_of("1234", home) != digest_of("1234", home)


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
    assert "MAX_NEW_TOKENS was kept secret" not in harness("replay", call.folders[0], "--trust").stderr


def test_a_job_that_did_not_inherit_its_secret_says_so():
    job, file, withheld = {"flags": "--pin 4711", "pin": 4711, "batch": 8}, io.BytesIO(), []
    handover.dump_without({"4711"}, job, file, withheld)
    assert withheld == ["--pin 4711", 4711]
    with handover.exported(withheld):
        assert handover.load_job(io.BytesIO(file.getvalue())) == job
    with pytest.raises(RigbenchError, match="--export=ALL"):
        handover.load_job(io.BytesIO(file.getvalue()))


def test_a_metric_holds_no_secret_in_its_name_or_under_a_telling_one(harness, tmp_path):
    script = "def setup(job): return job.params['password']\ndef step(): pass\n"
    write(tmp_path / "mine.py", script + "def step_metrics(word): return {word: 1, 'auth_token': 'plain-looking'}")
    call = harness("workload.path=mine.py", "workload.params.password=plain-word", *BRIEF)
    assert len(call.record["metrics"]) == 2
    assert "plain-" not in str(call.record) + call.stdout
