"""What a report says first, and how little it says unasked."""

import csv
import io

import pytest

from harness.report import load, load_table
from tests.harness.report.records import AMD, INTEL, in_pairs, in_turn, record, rounds, save, steady

BUSY = {"warnings": [{"kind": "busy", "message": "Other work ran.", "remedy": "Stop it."}]}
UNCHECKED = {"correctness.passed": None}


def three_frameworks(count=1, **of_torch):
    return in_turn(
        rounds(count, 0.02, framework="nnabla", version="1.39.0"),
        rounds(count, 0.01),
        rounds(count, 0.015, framework="torch", version="2.13.0", **of_torch),
    )


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("of_torch", [{}, {"edits": BUSY}, {"status": "oom", "reason": "No room. " * 12}], ids=str)
def test_three_points_take_twelve_lines_at_most(reported, tmp_path, count, of_torch):
    lines = reported(save(tmp_path, three_frameworks(count, **of_torch))).stdout.splitlines()
    answer = "too close to call between framework=onnxruntime " if "edits" in of_torch else "framework=onnxruntime, "
    assert lines[0].startswith(f"Fastest correct: {answer}")
    assert len(lines) <= 12
    assert max(map(len, lines)) <= 80
    assert not [word for word in ("FPS", "95%", "float32", "guess_once", "Some CPU") if word in "".join(lines)]


def test_a_table_that_is_a_little_too_wide_moves_closer_together(reported, tmp_path):
    save(tmp_path, [each for dtype in ("float32", "bfloat16") for each in three_frameworks(6, dtype=dtype, batch=8)])
    lines = reported(tmp_path).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert sum(line.startswith("---") for line in lines) == 1
    assert "onnxruntime float32 " in "".join(lines)


@pytest.mark.parametrize(
    ("threads", "host", "is_stated"),
    [(2, {"host.physical_cores": 2}, False), (4, {"host.physical_cores": 2}, True), (4, {}, False), (2, {}, True)],
)
def test_threads_are_stated_unless_they_were_the_default(reported, tmp_path, threads, host, is_stated):
    save(tmp_path, [record(batch=batch, threads=threads, edits=host) for batch in (1, 2)])
    assert (f"threads={threads}" in reported(tmp_path).words) is is_stated


def test_what_was_chosen_is_stated_and_the_rest_is_behind_a_flag(reported, tmp_path):
    save(tmp_path, [record(0.01, dtype="int8", batch=4, edits=BUSY), record(0.02, dtype="int8", batch=4, threads=2)])
    brief, whole = reported(tmp_path).words, reported(tmp_path, "--explain").words
    assert "model=alexnet framework=onnxruntime version=1.16.3 dtype=int8 batch=4 2 runs" in brief
    assert "Warnings: busy." in brief
    for words in ("algo=guess_once", "Some CPU", "busy, in 1 run (threads=1): Other", "examples/s: The examples of"):
        assert (words in whole, words in brief) == (True, False)


@pytest.mark.parametrize(
    ("records", "answer"),
    [
        (lambda: [record(0.0125)], "A step takes 12.5 ms (80.0 examples/s), and the answers are right."),
        (lambda: [record(0.0125, status="wrong")], "but the answers are wrong."),
        (lambda: [record(0.0125, workload="script", edits=UNCHECKED)], "12.5 ms, and the answers are unchecked."),
        (lambda: [record(0.5, workload="dataloader", batch=8)], "(16.0 items/s)"),
        (lambda: [record(status="oom")], "The run ended oom."),
        (lambda: [record(status="oom"), record(status="wrong", batch=2)], "No point has a valid timing."),
        (lambda: [record(0.01), record(0.5, model="vgg")], "10 ms to 500 ms. The points do different work"),
        (lambda: [record(0.01), record(0.02, batch=8)], "Highest throughput: batch=8, 400 examples/s."),
        (
            lambda: [record(0.001, dtype="int8", status="wrong"), record(0.02), record(0.01, dtype="float16")],
            "Fastest correct: dtype=float16, 10 ms a step.",
        ),
        (
            lambda: [record(0.001, dtype="int8", edits=UNCHECKED), record(0.02)],
            "Fastest correct: dtype=float32, 20 ms a step.",
        ),
        (
            lambda: [record(0.02, edits=UNCHECKED), record(0.01, threads=2, edits=UNCHECKED)],
            "Fastest (unchecked): threads=2",
        ),
        (
            lambda: [record(0.01), record(0.02, params={"framework.options.spin": False})],
            "Fastest correct: the defaults, 10 ms a step.",
        ),
        (
            lambda: [record(1 / (1 + n), workload="dataloader", params={"workload.workers": n}) for n in (0, 3)],
            "Fastest correct: workload.workers=3, 250 ms a step.",
        ),
    ],
)
def test_the_first_line(reported, tmp_path, records, answer):
    assert answer in " ".join(reported(save(tmp_path, records())).stdout.partition("\n\n")[0].split())


def test_each_batch_has_its_own_winner(reported, tmp_path):
    times = {(1, "jax"): 0.01, (1, "torch"): 0.03, (8, "jax"): 0.08, (8, "torch"): 0.04}
    save(tmp_path, [record(time, batch=batch, framework=name) for (batch, name), time in times.items()])
    words = reported(tmp_path).words
    assert words.startswith("Fastest correct at batch=1: framework=jax, 10 ms a step. Fastest correct at batch=8: fr")
    assert "jax 1 10.0 fastest 100 256 jax 8 80.0 2.00\u00d7 100 256 torch 1 30.0 3.00\u00d7" in words
    assert "jax *10.0 80.0 torch 30.0 *40.0 * marks" in reported(tmp_path, "--columns", "batch").words
    assert "**Fastest correct at batch=1" in reported(tmp_path, "--markdown", "-").stdout


def test_rounds_decide_whether_it_is_close(reported, tmp_path):
    assert "too close" not in reported(save(tmp_path / "a", [*rounds(6), *rounds(6, 0.0103, threads=2)])).words
    noisy = [record(time, round=turn, threads=2) for turn, time in enumerate([0.009, 0.012, 0.013] * 2)]
    assert "too close" in reported(save(tmp_path / "b", [*rounds(6), *noisy])).words


@pytest.mark.parametrize(("ratio", "winner", "behind"), [(1.05, "threads=1", "1.05"), (0.8, "threads=2", "1.25")])
def test_pairs_that_took_turns_settle_the_first_place(reported, tmp_path, ratio, winner, behind):
    words = reported(save(tmp_path, in_pairs(steady(ratio)))).words
    assert words.startswith(f"Fastest correct: {winner},")
    assert "too close" not in words
    assert behind + "\N{MULTIPLICATION SIGN}" in words


@pytest.mark.parametrize(("key", "is_listed"), [("setup", True), ("finalist", False)])
def test_the_page_lists_what_tune_confirmed_and_not_how_it_chose(reported, tmp_path, key, is_listed):
    page = reported(save(tmp_path, in_pairs([1.1], key)), "--html", "-").stdout
    assert ("undecided: 2 against 1, with 1 of the" in page, "undecided: " in page) == (is_listed, is_listed)


def test_a_comparison_is_not_labelled_by_what_it_compares(reported, tmp_path):
    other = in_pairs([1.1])
    for each in other:
        each["pair"] |= {"versus": "w", "id": "w", "values": [3, 4]}
        each["request"]["threads"] += 2
    page = reported(save(tmp_path, in_pairs([1.1]) + other), "--html", "-").stdout
    assert (page.count(">undecided: threads="), "At threads=" in page) == (2, False)


def test_a_hub_model_is_named_once(reported, tmp_path):
    save(tmp_path, rounds(1, model="bert", params={"model.id": "google/bert", "model.revision": "0123abcd" * 5}))
    brief = reported(tmp_path).words
    assert ("model.id=google/bert" in brief, "model=" in brief, "0123abcd" in brief) == (True, False, False)
    assert "0123abcd" in reported(tmp_path, "--explain").words


def test_an_option_that_one_framework_got_is_stated(reported, tmp_path):
    save(tmp_path, three_frameworks(params={"framework.options.compile": True}))
    assert "framework.options.compile=true" in reported(tmp_path).words


def test_an_interval_that_says_nothing_is_not_shown(reported, compared, tmp_path):
    times = {"float32": (0.01, 0.019), "int8": (0.01, 0.03)}
    save(tmp_path, [record(time, dtype=name, round=turn) for name in times for turn, time in enumerate(times[name])])
    assert "Too few rounds for a margin" in reported(tmp_path).words
    assert reported(tmp_path, "--values", "interval").words.count("too few rounds") == 2
    output = compared(tmp_path, "--by", "dtype=float32,int8")
    assert output.stdout.startswith("too few rounds: dtype=int8 against dtype=float32 (ratio 1.289).\n")
    assert compared(tmp_path, "--by", "dtype=float32,int8", "--json").json["points"][0]["interval"][1] > 1e6


@pytest.mark.parametrize(("batches", "verdict"), [((1,), "slower: "), ((1, 2), ": 2 slower.")])
def test_compare_starts_with_the_verdict_and_the_gate(compared, tmp_path, batches, verdict):
    for name, time in (("base", 0.01), ("new", 0.02)):
        save(tmp_path / name, [each for batch in batches for each in rounds(6, time, batch=batch)])
    output = compared(tmp_path / "base", tmp_path / "new", "--fail-slower", "5")
    first, second, *_ = output.stdout.splitlines()
    assert (verdict in first, second.startswith("Failed: ")) == (True, True)
    assert "confidence" not in output.words
    assert "confidence is 99%" in compared(tmp_path / "base", tmp_path / "new", "--explain").words


@pytest.mark.parametrize(
    ("hosts", "names"),
    [
        ([INTEL, AMD], ["box (Xeon 8375C)", "box (EPYC 7B13)"]),
        ([AMD, AMD | {"gpu": ["NVIDIA H100 80GB HBM3"]}], ["box (no GPU)", "box (H100 80GB HBM3)"]),
        ([AMD, AMD | {"kernel": "6.8.0-1021-with-a-long-name"}], ["box #1", "box #2"]),
        ([AMD, AMD | {"name": "ip-10-0-0-1.eu-west-1.compute.internal"}], ["box", "ip-10-0-0-1"]),
    ],
)
def test_machines_have_short_names_that_filters_take(reported, tmp_path, hosts, names):
    save(tmp_path, [record(time, edits={"host": host}) for time, host in zip((0.01, 0.02), hosts, strict=True)])
    assert f"machine={names[0]}, 10 ms" in reported(tmp_path).words
    assert "A step takes 20 ms" in reported(tmp_path, "--where", f"machine={names[1]}").words


def test_data_keeps_every_column_and_the_whole_name(reported, tmp_path):
    save(tmp_path, [record(0.01, edits={"host": INTEL}), record(0.02, edits={"host": AMD})])
    figures = ["median_s", "interval_low_s", "interval_high_s", "fps", "batch_fps", "peak_memory_bytes"]
    shaped = list(csv.DictReader(io.StringIO(reported(tmp_path, "--rows", "machine", "--csv", "-").stdout)))
    assert list(shaped[0]) == ["machine", *figures]
    assert list(load_table(tmp_path).columns) == figures
    frame, data = load(tmp_path), reported(tmp_path, "--json").json
    assert set(figures) < set(frame) == set(data["points"][0])
    assert [row["machine"] for row in shaped] == list(frame.machine) == sorted(data["machines"])
    assert frame.machine[0].startswith(f"box ({AMD['cpu']}, ")
