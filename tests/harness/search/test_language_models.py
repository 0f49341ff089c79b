"""What `tune` tries for a language model, and how it judges those runs."""

import json

import pytest

from harness.api.sweep import python_call
from harness.compare.paired_test import judge_pairs
from harness.compare.verdicts import ALPHA
from harness.errors import UsageError
from harness.executors.progress import Listener
from harness.executors.trials import Trials
from harness.records.record import RecordParser
from harness.search import setups
from harness.search.search import Trial, run_search
from harness.search.tune import FloatLayers, Tuning
from tests.harness.report.records import generating
from tests.support.language import GENERATING, tiny_llama


def tuned(*runs, layers=None):
    records = [RecordParser().parse(json.dumps(each).encode()) for each in runs]

    def attempt(question):
        sides = [[records[index]] for index in question.indices]
        ratio = sides[-1][0].timings.median_s / sides[0][0].timings.median_s
        return Trial(sides, question.versus and judge_pairs([ratio, ratio * 1.001] * 3, ALPHA, 0.02))

    tuning = Tuning([[f"setup={index}"] for index in range(len(runs))], None, None, layers)
    assert run_search(tuning.search(), attempt)
    return tuning


def test_the_usual_limit_is_said_where_it_rejects():
    tuning = tuned(generating(20, 0), generating(50, 0.004, dtype="int8"), generating(90, 0.25, dtype="int4"))
    assert tuning.winner == 1
    assert tuning.rejected == {2: ("lossy", "It loses 25.0%, and tune allows 2% without limits.quality_loss.")}


def test_no_layers_are_searched_for():
    limit = {"limits.quality_loss": 0.01}
    lossy = generating(90, 0.25, dtype="int8", status="wrong", params=limit | {"dtype.method": "dynamic"})
    layers = FloatLayers(lambda _: pytest.fail("It ranked the layers."), lambda *_: [])
    assert list(tuned(generating(20, 0, params=limit), lossy, layers=layers).rejected) == [1]


def test_another_text_is_no_other_work_but_another_model_is():
    def file(name, rate, loss=None, weights=135, **edits):
        edits |= {"correctness.output_sketch": [3, rate, -rate], "model.parameter_count": weights}
        return generating(rate, loss, dtype="int4", params={"model.path": name}, edits=edits)

    other_original = file("c", 99, 0.01, **{"quality.reference_perplexity": 31})
    scored = tuned(file("a", 20, 0.01), file("b", 50, 0.015), other_original)
    assert (scored.winner, scored.does_like_work(1), list(scored.rejected)) == (1, True, [2])
    unscored = tuned(file("a", 20), file("b", 50), file("c", 99, weights=20))
    assert (unscored.winner, unscored.does_like_work(1), list(unscored.rejected)) == (1, None, [2])


@pytest.fixture
def planned(tmp_path_factory, tmp_path):
    """Returns the call's axes and its means to plan."""
    common = f"model.id={tiny_llama(tmp_path_factory)}", *GENERATING, "limits.quality_loss=1%", f"output={tmp_path}"

    def plan(*keys):
        with python_call(["--multirun", *common, *keys], None, {}) as call:
            return call.axes, Trials(call, Listener()).plan

    return plan


@pytest.mark.thorough
@pytest.mark.xdist_group("hub")
def test_what_is_tried_under_a_limit(planned, monkeypatch):
    monkeypatch.setattr(setups, "host_platform", lambda: "linux")
    axes, plan = planned()
    found = setups.find_setups(axes, "onnxruntime", plan)
    requests = [each.run.request for each in found]
    assert {each.framework for each in requests} == {"llama_cpp", "onnxruntime", "openvino", "torch"}
    assert {each.framework for each in requests if each.dtype == "int4"} == {"llama_cpp", "onnxruntime", "openvino"}
    assert {"Q8_0", "Q6_K", "Q4_K_M"} < {each.params.get("framework.options.quant") for each in requests}
    assert "static" not in {each.params.get("dtype.method") for each in requests}
    assert not any(each.run.install.refusal for each in found)
    axes, plan = planned("workload.scored_tokens=256,512")
    with pytest.raises(UsageError, match="chooses the text"):
        setups.find_setups(axes, "onnxruntime", plan)


@pytest.mark.thorough
@pytest.mark.xdist_group("hub")
def test_apple_silicon_adds_its_gpu(planned, monkeypatch):
    axes, plan = planned()
    fixed = {key: found[0] for key, found in axes.items()}
    [usual] = plan([fixed])
    monkeypatch.setattr(setups, "host_platform", lambda: "mac")

    def places(arch, **more):
        monkeypatch.setattr(setups, "host_arch", lambda: arch)
        choices = setups._suiting_generation(usual, fixed | more)
        return {(each.get("framework"), each.get("device")) for each in choices}

    assert places("arm64") - places("x86_64") == {("mlx", "metal"), ("llama_cpp", "metal")}
    assert places("arm64", device="cpu") == places("x86_64")
    assert "mlx" not in dict(places("x86_64"))
