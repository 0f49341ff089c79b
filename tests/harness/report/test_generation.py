"""The table, the headline and the page of workload=generate."""

import csv
import io
import subprocess

import pytest

from harness.cli import report
from harness.config.arguments import read_call
from harness.plan.expand import expand
from tests.harness.report.records import AWKWARD, generating, in_turn, record, runtimes_and_bits, save

LIMITED = {"limits.quality_loss": 0.01}
PROMPTS = (
    *AWKWARD,
    *("one, two", "${oc.env:HOME} and \\${x}", "'quoted'", '"a","b"', "null", " spaces\n", "it's\n", "\x1b[2J\u202e"),
    "Once upon a time. " * 300 + "The end",
    "Once upon a time. " * 300 + "To go on",
)


def table_of(stdout):
    return stdout.split("\n\n")[1].split("\n[1]")[0].splitlines()


def by_length():
    longer = (runtimes_and_bits({"workload.prompt_tokens": 32 * factor}, factor) for factor in (4, 16))
    return in_turn(runtimes_and_bits(), *longer)


@pytest.mark.parametrize("width", [None, 80, 100])
def test_the_table_is_whole_and_narrow(reported, tmp_path, monkeypatch, width):
    monkeypatch.setattr(report, "terminal_width", lambda: width)
    lines = table_of(reported(save(tmp_path, runtimes_and_bits())).stdout)
    assert max(map(len, lines)) <= (width or 80)
    rows = [" ".join(line.split()) for line in lines[-9:]]
    assert "llama_cpp int4 Q4_K_M pass 300 110 256 265 6.2 5.70%" in rows
    assert "onnxruntime bfloat16 unsupported [1] - - - - - -" in rows
    assert "openvino int8 dynamic pass 50.0 40.0 256 348 8.1 1.20%" in rows


def test_each_size_has_a_winner_by_its_tokens_a_second(reported, tmp_path):
    output = reported(save(tmp_path, runtimes_and_bits()), "--markdown", "-").stdout
    assert [line.strip("*") for line in output.split("\n\n")[1:5]] == [
        "Fastest correct at 16 bits: llama_cpp bfloat16, 30.0 tokens/s, loss 0.0012%.",
        "Fastest correct at 8 bits: onnxruntime int8 weights, 70.0 tokens/s, loss 0.43%.",
        "Fastest correct at 4 bits: llama_cpp int4 Q4_K_M, 110 tokens/s, loss 5.70%.",
        "Generation is ranked by the tokens a second after the first token.",
    ]
    headings = "framework | dtype | check | first token (ms) | tokens/s | peak RSS (MiB) | size (MiB) | bits | loss"
    assert f"| {headings} |" in output


def test_under_a_limit_the_fastest_within_it_wins(reported, tmp_path):
    unscored = generating(500, framework="mlx", dtype="int4", params=LIMITED)
    words = reported(save(tmp_path, [*runtimes_and_bits(LIMITED), unscored])).words
    assert words.startswith("Fastest correct within a loss of 1%: onnxruntime int8 weights, 70.0 tokens/s, loss 0.43%.")
    assert "Fastest correct at 4 bits (no rival): mlx int4, 500 tokens/s, loss unknown." in words
    assert "Q4_K_M too lossy [" in words
    assert reported(tmp_path, "--where", "loss>1%").words.startswith("No point is right and within its limit")


def test_a_winner_needs_evidence(reported, tmp_path):
    def rounds(rates, **request):
        # Their steps are as steady as can be, and only their tokens a second scatter.
        return [generating(rate, 0.1, first=3 - 31 / rate, round=turn, **request) for turn, rate in enumerate(rates)]

    unchecked = {"correctness.passed": None}
    records = [
        *in_turn(rounds([40, 60, 80] * 2, dtype="int8"), rounds([50] * 6, dtype="int8", framework="openvino")),
        generating(900, 0.1, dtype="int4", status="wrong"),
        generating(90, 0.1, dtype="int4", framework="openvino", edits=unchecked),
        generating(800, 0.1, dtype="int8", params={"workload.new_tokens": 2}),
    ]
    words = reported(save(tmp_path, records)).words
    assert "between onnxruntime int8 (60.0 tokens/s, loss 10.0%) and openvino int8 (50.0 tokens/s, loss 10.0%)" in words
    assert "Fastest (unchecked) at 4 bits with workload.new_tokens=32 (no rival): openvino int4, 90.0" in words
    assert words.count("Fastest") == 2


def test_pairs_are_judged_by_their_tokens_too(reported, tmp_path):
    pair = {"versus": "v", "key": "threads", "values": [1, 2], "ratio": 0.5}
    records = [
        generating(
            *((100 + turn) * (1 - 0.04 * side), 0),
            first=1 - 0.7 * side,
            threads=1 + side,
            round=turn,
            edits={"pair": pair | {"id": str(turn), "side": "AB"[side]}},
        )
        for turn in range(8)
        for side in range(2)
    ]
    assert reported(save(tmp_path, records)).words.startswith(
        "Fastest correct at 32 bits: onnxruntime float32 threads=1"
    )


def test_records_without_a_loss_say_so(reported, tmp_path):
    scored = {"quality": {"examples": 128, "perplexity": 21.5, "note": "Its loss is unknown until you name it."}}
    records = [generating(20), generating(30, framework="torch"), generating(50, dtype="int4", edits=scored)]
    words = reported(save(tmp_path, records)).words
    assert words.startswith("Fastest correct at 32 bits: torch float32, 30.0 tokens/s, loss unknown.")
    assert "Its loss is unknown until you name it." in words
    assert "torch float32 pass 50.0 30.0 256 unknown" in words


def test_losses_on_other_texts_are_not_held_against_each_other(reported, compared, tmp_path):
    shorter = {"workload.scored_tokens": 256}
    base = save(tmp_path / "base", [generating(20, 0.1, round=turn) for turn in range(6)])
    new = save(tmp_path / "new", [generating(30, 0.01, round=turn, params=shorter) for turn in range(6)])
    assert "different texts or lengths of text, so they can't be compared" in reported(base, new).words
    words = compared(base, new).words
    assert "the losses can't be compared" in words
    assert "50 ms 30.0 1.00%" in words


def test_the_default_length_is_shown_and_can_be_asked_for(reported, tmp_path):
    words = reported(save(tmp_path, by_length()), "--where", "prompt_tokens=32,512").words
    assert "at 4 bits with workload.prompt_tokens=32: llama_cpp int4 Q4_K_M, 110 tokens/s" in words
    assert "Q4_K_M 32 pass 300 110" in words


def test_the_details_are_in_the_data_and_on_request(reported, tmp_path):
    text = "=1+1\n\x1b[2J" + "long " * 100
    save(tmp_path, [generating(20, 0.1, text=text)])
    [point] = reported(tmp_path, "--json").json["points"]
    assert point["text"] == text
    assert (point["perplexity_low"], point["agreement_high"], point["reference_perplexity"]) == (18, 0.9, 20)
    assert point["kl_low"] < point["kl"] < point["kl_high"]
    [row] = csv.DictReader(io.StringIO(reported(tmp_path, "--csv", "-").stdout))
    assert row["text"].startswith("'=1+1\n\\x1b[2J")
    shown = table_of(reported(tmp_path, "--values", "perplexity,perplexity_interval,bits,text").stdout)[-1]
    assert " ".join(shown.split()) == "22.0 18.0 to 31.0 32 =1+1\\n\\x1b[2J" + "long " * 6 + "lo..."
    assert "kl" not in reported(tmp_path).words.split()


def test_prompts_are_short_and_distinct_in_a_table(reported, tmp_path):
    output = reported(
        save(tmp_path, [generating(20, 0.1, params={"workload.prompt": each}) for each in PROMPTS])
    ).stdout
    rows = table_of(output)[-len(PROMPTS) :]
    assert len(set(rows)) == len(PROMPTS)
    assert max(map(len, rows)) <= 80
    assert output.replace("\n", "").isprintable()


def test_a_command_gives_its_prompt_back(reported, tmp_path):
    impossible = 'it\'s "both"\n'
    records = [generating(20, 0.1, model="hub", params={"workload.prompt": each}) for each in (*PROMPTS, impossible)]
    commands = {
        each["workload.prompt"]: each["command"] for each in reported(save(tmp_path, records), "--json").json["points"]
    }
    assert commands.pop(impossible).startswith("rigbench replay ")
    for prompt, command in commands.items():
        script = command.replace("rigbench", r"printf '%s\0'", 1)
        words = subprocess.run(["bash", "-c", script], capture_output=True, check=True, timeout=30).stdout.decode()
        call = read_call(words.split("\0")[:-1])
        assert [each.spec.workload.options["prompt"] for each in expand(call.composer, call.axes)] == [prompt]


def test_beside_other_workloads_each_has_its_own_ranking(reported, tmp_path):
    words = reported(save(tmp_path, [*runtimes_and_bits()[:3], record(0.01), record(0.02, threads=2)])).words
    assert "threads=1, 10 ms a step." in words
    assert "llama_cpp int4 Q4_K_M threads=1, 110 tokens/s" in words


@pytest.mark.system
@pytest.mark.xdist_group("real_store")
class TestThePage:
    @pytest.mark.parametrize("params", [{}, LIMITED])
    def test_the_script_agrees_with_python(self, opened, tmp_path, params):
        others = [
            generating(20, framework="torch", params=params),
            generating(9, 0.1, params={"workload.scored_tokens": 256}),
        ]
        store = save(tmp_path / "store", [*runtimes_and_bits(params), *others])
        drawn, written = opened(store), opened(store, java_script_enabled=False)
        for part in ("#answer", "#table"):
            assert drawn.inner_text(part) == written.inner_text(part)
        assert "70.0 tokens/s, loss 0.43%" in drawn.inner_text("#answer")
        for framework, dtype in (("openvino", ""), ("llama_cpp", "int4"), ("", "int4"), ("torch", "")):
            drawn.select_option("[name=framework]", framework)
            drawn.select_option("[name=dtype]", dtype)
            filters = [f"--where={key}={value}" for key, value in (("framework", framework), ("dtype", dtype)) if value]
            narrowed = opened(store, *filters, java_script_enabled=False)
            for part in ("#answer h2", "#answer li > :not(a)", "#answer p"):
                assert drawn.locator(part).all_inner_texts() == narrowed.locator(part).all_inner_texts()

    def test_speed_and_memory_are_drawn_against_the_length_on_a_phone(self, opened, tmp_path):
        page = opened(save(tmp_path / "store", by_length()), size=(360, 740))
        assert page.locator("#prompts figcaption").count() == 3
        assert "llama_cpp int4 Q4_K_M" in page.locator("#prompts .legend li").all_inner_texts()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.fill("[name=search]", "quant=Q4_K_M")
        titles = page.locator("#prompts figure").first.locator("title").all_text_contents()
        assert titles == ["tokens 32: 300", "tokens 128: 1,200", "tokens 512: 4,800"]
        page.select_option("[name='workload.prompt_tokens']", "32")
        assert page.locator("#prompts").count() == 0

    def test_real_prompts_give_the_length_and_stay_text(self, opened, tmp_path):
        records = [generating(20, 0.1, params={"workload.prompt": each}, text=each) for each in PROMPTS]
        page = opened(save(tmp_path / "store", records))
        assert page.locator("#prompts .legend li").count() == 1
        for row in page.locator("#table > tbody > tr").element_handles():
            row.query_selector("td").click()
        shown = page.locator("pre.prose").all_text_contents()
        assert (shown.count(AWKWARD[1]), shown.count(PROMPTS[-1]), shown.count("\\x1b[2J\\u202e")) == (2, 2, 2)
        assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
