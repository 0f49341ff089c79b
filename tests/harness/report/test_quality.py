"""Whatever is called fast is shown with what it loses."""

import csv
import io
import shlex

import openpyxl
import pytest

from harness.cli.summary import conclude
from harness.config.arguments import read_call
from harness.executors.finished import FinishedRun, SweepResult
from harness.records.store import load_record
from harness.report import load, load_table
from harness.system.text import format_share
from tests.harness.report.records import LIMITED, in_pairs, in_turn, quality, record, rounds, save, steady, trade_offs

INT8 = {"dtype": "int8", "params": {"dtype.method": "dynamic"}}
LOSS = "0.40% (95% interval -0.10 to 0.90%)"


@pytest.fixture
def store(tmp_path):
    return save(tmp_path / "store", trade_offs())


@pytest.mark.parametrize(
    ("share", "text"),
    [(1e-13, "0%"), (-1e-13, "0%"), (1.2e-6, "0.0001%"), (-0.00045, "-0.045%"), (0.01, "1.00%"), (0.915, "91.5%")],
)
def test_shares_are_percentages(share, text):
    assert format_share(share) == text


@pytest.mark.parametrize(
    ("params", "edits", "said"),
    [
        ({}, quality(0.004), f"Its loss is {LOSS} by accuracy on 1,000 examples."),
        (LIMITED, quality(0.004, proved=True), "on 1,000 examples, within the limit of 1%."),
        (
            LIMITED,
            quality(0.008, proved=False, examples_needed=6300),
            "examples. The limit of 1% is unproved in int8: about 6,300 examples would prove it.",
        ),
        (LIMITED, quality(0.01, proved=False), "unproved in int8: no number of examples would prove it."),
        ({}, {}, "a step. The loss in int8 is unknown: set model.input to real examples."),
        (LIMITED, {"quality": {"note": "Its outputs are no numbers."}}, "is unknown. Its outputs are no numbers."),
        (LIMITED, {}, "is unknown: this run was not scored on model.input."),
    ],
)
def test_a_winner_and_a_single_run_state_their_loss(reported, tmp_path, params, edits, said):
    save(tmp_path, [record(0.02, params=params), record(dtype="int8", params=params, edits=edits)])
    headline = " ".join(reported(tmp_path).stdout.partition("\n\n")[0].split())
    assert headline.startswith("Fastest correct: dtype=int8, 10 ms a step.")
    assert headline.endswith(said)
    assert said.removeprefix("a step. ") in reported(tmp_path, "--where", "dtype=int8").words


def test_float32_on_made_up_inputs_says_nothing_of_a_loss(reported, tmp_path):
    assert "loss" not in reported(save(tmp_path, [record(), record(0.02, threads=2)])).stdout


def test_points_that_are_too_close_each_have_their_loss(reported, tmp_path):
    save(tmp_path, [record(0.01, edits=quality(0.004), **INT8), record(0.0101, dtype="float16")])
    words = reported(tmp_path).words
    assert "dtype=int8 (10 ms a step, loss 0.40%) and dtype=float16 (10.1 ms a step, loss unknown)." in words
    assert "The loss in float16 is unknown" in words


def test_a_point_beyond_the_limit_passes_the_check_and_never_wins(reported, store):
    assert reported(store).words.startswith("Fastest correct: framework=onnxruntime dtype=int8 dtype.method=dynamic,")
    alone = reported(store, "--where", "loss>1%", "--values", "correctness").words
    assert "but it loses too much. Its loss is 6.00%" in alone
    assert "beyond the limit of 1%." in alone
    assert "PASS" in alone


def test_the_default_table_has_the_loss_and_no_needless_column(reported, store):
    output = reported(store, "--where", "framework=onnxruntime", "--where", "dtype.method=null,dynamic")
    headings = next(line for line in output.stdout.splitlines() if line.startswith("dtype "))
    assert "loss loss interval accuracy" in " ".join(headings.split())
    assert "dtype.method" not in headings
    assert "0.80% 0.30 to 1.30% 90.7%" in output.words
    assert "limits.quality_loss=1%" in output.words
    assert "dtype.method=dynamic" in output.words


def test_the_worst_round_gives_all_the_figures(tmp_path):
    save(tmp_path, [record(round=turn, edits=quality(loss)) for turn, loss in enumerate((0.002, 0.004, 0.001))])
    assert load(tmp_path)[["loss", "loss_high", "accuracy"]].to_numpy().tolist() == [
        pytest.approx([0.004, 0.009, 0.911])
    ]


def test_every_format_has_the_figures(reported, tmp_path):
    edits = quality(0.004, agreement=0.99, cosine=0.998, kl=0.002) | {"metrics": {"model_bytes": 3 * 2**20}}
    store = save(tmp_path / "store", [record(0.02), record(edits=edits | {"correctness.cosine": 0.97}, **INT8)])
    expected = {"loss": 0.004, "loss_low": -0.001, "loss_high": 0.009, "accuracy": 0.911, "reference_accuracy": 0.915}
    expected |= {"agreement": 0.99, "mean_cosine": 0.998, "cosine": 0.97, "kl": 0.002, "model_bytes": 3 * 2**20}
    names = "loss,loss_interval,accuracy,reference_accuracy,agreement,quality.cosine,cosine,kl,model_size"
    shown = reported(store, "--values", names, "--xlsx", tmp_path / "book.xlsx").words
    assert "0.40% -0.10 to 0.90% 91.1% 91.5% 99.0% 0.9980 0.970 0.00200 3.00" in shown
    book = openpyxl.load_workbook(tmp_path / "book.xlsx")
    rows = [
        reported(store, "--json").json["points"][1],
        list(csv.DictReader(io.StringIO(reported(store, "--csv", "-").stdout)))[1],
        load(store).iloc[1],
        load_table(store, values=names).loc["int8"],
        {column[0]: column[2] for column in book["Data"].iter_cols(values_only=True)},
    ]
    for row in rows:
        assert {name: float(row[name]) for name in expected} == pytest.approx(expected)
    assert [cell.value for cell in book["Table"][1][1:4]] == ["loss", "loss low", "loss high"]
    assert (book["Table"]["B3"].value, book["Table"]["B3"].number_format[-1]) == (0.004, "%")
    for flag in ("--markdown", "--dl-benchmark-csv"):
        assert LOSS in reported(store, flag, "-").stdout
    assert load(store, where={"dtype": "float32"})["loss_low"].dtype == float


def test_a_scripts_own_loss_keeps_its_name(tmp_path):
    save(tmp_path, [record(workload="script", model=None, edits={"metrics": {"loss": 2.5}})])
    assert load(tmp_path, where={"loss": ">2"})["loss"].tolist() == [2.5]
    save(tmp_path, [record(edits=quality(0.004))])
    assert load(tmp_path)[["loss", "metrics.loss"]].max().tolist() == [0.004, 2.5]


@pytest.mark.parametrize(
    ("where", "times"),
    [
        ("loss<=0.8%", {5, 7, 12, 14}),
        ("loss<0.008", {7, 12, 14}),
        ("loss=0", {12, 14}),
        ("loss=null", {20}),
        ("accuracy >= 91.3%", {7, 12, 14}),
        ("model_size<20MiB", {4, 5, 7}),
        ("median>12ms", {14, 20}),
        ("dtype.keep=[/head/Gemm,/stem/Conv]", {7}),
        ("quality_loss=1%", {4, 5, 7, 12, 14, 20}),
        ("model.input=data/digits/", {4, 5, 7, 12, 14, 20}),
    ],
)
def test_filters(reported, store, where, times):
    assert {
        round(each["median_s"] * 1000) for each in reported(store, "--where", where, "--json").json["points"]
    } == times


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("loss<little", "'little' is no value of loss. Write it as in 'loss<=1%'."),
        ("loss<=1", "loss is a share, so 1 is too much. Write 1%."),
        ("loss>50%", "No record has loss >50%. They have 0% to 6.00%."),
        ("kl<1", "None of them has that figure."),
        ("los<1%", "There is no figure 'los'. Did you mean"),
        ("loss_interval<1%", "loss_interval is two numbers"),
    ],
)
def test_bad_filters(reported, store, where, said):
    output = reported(store, "--where", where)
    assert (output.status, said in output.stderr) == (2, True), output.stderr


def test_a_printed_command_reads_back_as_the_same_keys(tmp_path):
    layers = ["/a/b.0/MatMul", "007", "null", "it's (a), [b]=c", 'say "x"', "onnx::Conv_1"]
    params = {"dtype.method": "static", "dtype.keep": layers, "limits.quality_loss": 0.07, "model.text_column": "a, b"}
    params |= {"model.input": "my digits", "model.input.sha256": "0" * 64}
    folder = tmp_path / "my digits"
    save(tmp_path, [record(dtype="int8", params=params)])
    (next(tmp_path.glob("sweep/*")) / "config.yaml").write_text(f"model:\n  input: {folder}\n")
    axes = read_call(shlex.split(load(tmp_path)["command"][0])[3:]).axes
    expected = [["static"], [layers], ["7%"], ["a, b"], [str(folder)]]
    assert [axes[key] for key in list(params)[:5]] == expected


def test_compare_pairs_floats_with_every_way_to_quantise(compared, tmp_path):
    kept = {"dtype": "int8", "params": {"dtype.method": "static", "dtype.keep": ["head"]}}
    series = rounds(6, 0.02, edits=quality(0, spread=0)), rounds(6, edits=quality(0.004), **INT8), rounds(6, **kept)
    save(tmp_path, in_turn(*series))
    data = compared(tmp_path, "--by", "dtype=float32,int8", "--json").json
    assert {(each["base"]["loss"], each["new"]["loss"]) for each in data["points"]} == {(0, 0.004), (0, None)}
    assert "The loss in int8 is unknown: set model.input to real examples." in data["notes"]
    assert "0% -> 0.40%" in compared(tmp_path, "--by", "dtype=float32,int8").words
    single = compared(tmp_path, "--by", "dtype=float32,int8", "--where", "dtype.keep=null").words
    assert f"The loss is {LOSS} for dtype=int8, and 0% for dtype=float32." in single
    assert "What else differs" not in single


def test_versus_states_both_losses(compared, tmp_path):
    save(tmp_path, in_pairs(steady(0.5), edits=quality(0.004)))
    assert f"The loss is {LOSS} for threads=2, and {LOSS} for threads=1." in compared(tmp_path).words
    assert compared(tmp_path, "--json").json["b"]["loss_interval"] == pytest.approx([-0.001, 0.009])


@pytest.mark.parametrize(
    ("count", "said"),
    [(1, "A step takes 4 ms (250 examples/s), but it loses too much. Its loss is 6.00%"), (6, "Its loss is 0.80%")],
)
def test_the_summary_of_a_run_or_a_sweep(store, capsys, count, said):
    folders = sorted(store.glob("sweep/*"))[:count]
    runs = [FinishedRun(load_record(each), each, None, frozenset([()]), ()) for each in folders]
    conclude(SweepResult(runs, count, interrupted=False))
    words = " ".join(capsys.readouterr().out.split())
    assert said in words
    assert "6.00% 4.50 to 7.50% 85.5% 250 256 pass" in words
