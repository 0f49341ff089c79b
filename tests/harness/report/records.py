"""Stores for cases that can't be measured on demand. They are written through the record's own classes."""

import copy
import itertools
import json
import math
import random
from datetime import UTC, datetime, timedelta

import msgspec

from harness.records.record import (
    Correctness,
    EffectiveFacts,
    EnvironmentFacts,
    Memory,
    ModelFacts,
    Record,
    RecordParser,
    Request,
)
from harness.records.statistics import summarise_steps
from harness.system.hashing import hash_data

REQUEST = {
    "platform": "linux",
    "arch": "x86_64",
    "framework": "onnxruntime",
    "version": "1.16.3",
    "dtype": "float32",
    "algo": "guess_once",
    "device": "cpu",
    "model": "alexnet",
    "workload": "forward",
    "runtime": "host",
    "batch": 1,
    "threads": 1,
    "seed": 0,
    "round": 0,
}
HOST = {
    "name": "bench",
    "cpu": "Some CPU",
    "arch": "x86_64",
    "cores": 4,
    "usable_cores": 4,
    "memory_bytes": 2**34,
    "os": "Linux",
    "kernel": "",
    "load": [],
    "translated": False,
    "variables": {},
    **dict.fromkeys(("libc", "gpu", "other_load", "container", "slurm_job")),
}
INTEL = HOST | {
    "name": "box",
    "cpu": "Intel(R) Xeon(R) Platinum 8375C CPU @ 2.90GHz",
    "cores": 32,
    "memory_bytes": 2**37,
    "os": "Ubuntu 22.04.4 LTS",
    "kernel": "5.15.0-1057-generic",
    "libc": "glibc 2.35",
}
AMD = INTEL | {
    "cpu": "AMD EPYC 7B13 64-Core Processor",
    "cores": 16,
    "memory_bytes": 2**36,
    "os": "Debian GNU/Linux 12 (bookworm)",
    "kernel": "6.1.0-18-cloud-amd64",
    "libc": "glibc 2.36",
}
AWKWARD = (
    "<script>alert(1)</script>",
    "</script><img src=x onerror=alert(1)>",
    "=1+1",
    "@SUM(1;1)",
    'it\'s "quoted", with; separators | and\ttabs',
    "two\nlines",
    "**bold** [link](x) `code` \\| {{ 7*7 }} &amp; $(id)",
    "<r><t>rich</t></r>",
    "caf\u00e9 \u6a21\u578b",
)
LIMITED = {"model.input": "digits", "limits.quality_loss": 0.01}
_SECONDS = itertools.count()


def record(time=0.01, *, status="ok", reason=None, samples=None, params=None, edits=None, **request):
    """Each starts a second after the one before. `edits` sets further fields, as {"host.cpu": "Other"}."""
    asked = Request(**REQUEST | request, params={"limits.memory": None, "limits.timeout": 600.0} | (params or {}))
    timed = status in ("ok", "wrong")
    facts = {"samples_s": samples or [time] * 6, "warmup_samples_s": [], "compile_s": 0.5}
    made = msgspec.to_builtins(
        Record(
            rigbench_version="0.1.0",
            started_at=(datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=next(_SECONDS))).isoformat(),
            sweep_id="sweep",
            point_id=hash_data(asked.as_dict() | {"round": None})[:16],
            status=status,
            reason=reason or (None if status == "ok" else f"It ended {status}."),
            request=asked,
            model=ModelFacts(source_format="onnx", input_shape=[asked.batch, 3, 227, 227], inputs=None),
            effective=EffectiveFacts(device=asked.device, dtype=asked.dtype, threads=asked.threads)
            if timed
            else EffectiveFacts(),
            timings=summarise_steps(facts, asked.batch) if timed else None,
            memory=Memory(peak_rss_bytes=2**28),
            correctness=Correctness(passed=status == "ok", max_error=1e-5, fail_ratio=0.0) if timed else Correctness(),
            environment=EnvironmentFacts(lock_sha256=hash_data([asked.framework, asked.version])),
            host=HOST,
        )
    )
    return edited(made, edits or {})


def parsed(*arguments, **keys):
    """What `record` makes, as a reader gets it."""
    return RecordParser().parse(json.dumps(record(*arguments, **keys)).encode())


def edited(original, edits):
    made = copy.deepcopy(original)
    for path, value in edits.items():
        *sections, name = path.split(".")
        holder = made
        for section in sections:
            holder = holder[section]
        holder[name] = value
    return made


def rounds(count, time=0.01, **request):
    """Lazy, so that `in_turn` can interleave several. They scatter by 0.3%."""
    noise = random.Random(repr((time, request)))
    return (record(time * noise.uniform(0.997, 1.003), round=turn, **request) for turn in range(count))


def in_turn(*series):
    return [each for turn in zip(*series, strict=True) for each in turn]


def in_pairs(ratios, key="threads", *, versus="v", edits=None, **request):
    """The records of `versus threads=1,2`. By their medians alone, the second side is 1% slower."""
    pair = {"versus": versus, "key": key, "values": [1, 2]}
    return [
        record(
            0.01 * (1 + 0.01 * side + 0.1 * (turn % 3)),
            threads=1 + side,
            round=turn,
            edits={"pair": pair | {"id": f"{versus}-{turn}", "side": "AB"[side], "ratio": ratio}} | (edits or {}),
            **request,
        )
        for turn, ratio in enumerate(ratios)
        for side in range(2)
    ]


def steady(ratio):
    """The ratios of enough pairs for a verdict."""
    return [ratio * each for each in (0.999, 1, 1.001) * 2]


def quality(loss, spread=0.005, **fields):
    """The edits for a run that was scored on 1,000 labelled examples."""
    scored = {"examples": 1000, "loss": loss, "interval": [loss - spread, loss + spread], "measure": "accuracy"}
    return {"quality": scored | {"accuracy": 0.915 - loss, "reference_accuracy": 0.915} | fields}


def trade_offs():
    """Under a limit of 1%: beyond it in 4 ms, unproved in 5, proved in 7, lossless in 12 and 14, and unknown in 20."""

    def int8(time, edits, method, keep=None, **request):
        params = LIMITED | {"dtype.method": method} | ({"dtype.keep": keep} if keep else {})
        return record(time, dtype="int8", params=params, edits=edits | {"metrics": {"model_bytes": 2**24}}, **request)

    return [
        int8(0.004, quality(0.06, 0.015) | {"correctness.passed": True}, "static", status="wrong"),
        int8(0.005, quality(0.008, proved=False, examples_needed=6300), "dynamic"),
        int8(0.007, quality(0.002, proved=True), "static", ["/head/Gemm", "/stem/Conv"], framework="openvino"),
        record(0.012, params=LIMITED, edits=quality(1e-13, 0, proved=True)),
        record(0.014, framework="openvino", params=LIMITED, edits=quality(1e-14, 0, proved=True)),
        record(0.02, framework="torch", dtype="bfloat16", params=LIMITED),
    ]


def _of_a_hub_model(params):
    """As in real records, the model's hash covers the prompt."""
    prompt = [params.get("workload.prompt"), params.get("workload.prompt_tokens")]
    return {"model.id": "org/small-llama", "model.sha256": hash_data(prompt)} | params


def generating(rate, loss=None, *, first=0.05, bits=32.0, params=None, edits=None, text=" there was", **request):
    """A run of workload=generate with 32 new tokens. Without a loss it is one of an earlier release."""
    params = _of_a_hub_model(params or {})
    metrics = {"first_token_s": first, "tokens_per_s": rate}
    known = {"metrics": metrics}
    if loss is not None:
        length = params.get("workload.prompt_tokens", len(params.get("workload.prompt", "x " * 32).split()))
        metrics |= {"prompt_tokens": length, "model_bytes": int(bits * 45e6), "bits_per_weight": bits, "text": text}
        kl = math.log1p(loss)
        known["quality"] = {
            "examples": 2048,
            "loss": loss,
            "interval": [0.9 * loss, 1.1 * loss],
            "measure": "kl",
            "kl": kl,
            "kl_interval": [0.9 * kl, 1.1 * kl],
            "agreement": 0.88,
            "agreement_interval": [0.86, 0.9],
            "perplexity": 20 * (1 + loss),
            "perplexity_interval": [18, 31],
            "reference_perplexity": 20,
        }
    request = {"model": "small-llama", "workload": "generate"} | request
    return record(first + 31 / rate, params=params, edits=known | (edits or {}), **request)


def runtimes_and_bits(params=None, slower=1):
    """Three runtimes at three sizes. In four bits, ONNX Runtime has the shortest step and llama.cpp the most tokens."""

    def one(framework, dtype, rate, loss, bits, first, how=None):
        own = {"framework.options.quant" if framework == "llama_cpp" else "dtype.method": how} if how else {}
        is_over = loss > (params or {}).get("limits.quality_loss", 1)
        return generating(
            *(rate / slower**0.1, loss),
            first=first * slower,
            bits=bits,
            framework=framework,
            dtype=dtype,
            params=own | (params or {}),
            status="wrong" if is_over else "ok",
            edits={"correctness.passed": True},
        )

    asked = {"model": "small-llama", "workload": "generate", "params": _of_a_hub_model(params or {})}
    return [
        one("llama_cpp", "bfloat16", 30, 0.000012, 16, 0.21),
        one("llama_cpp", "int8", 55, 0.0045, 8.5, 0.15, "Q8_0"),
        one("llama_cpp", "int4", 110, 0.057, 6.17, 0.3, "Q4_K_M"),
        record(status="unsupported", dtype="bfloat16", **asked),
        one("onnxruntime", "int8", 70, 0.0043, 9.1, 0.08, "weights"),
        one("onnxruntime", "int4", 90, 0.4, 5.2, 0.07, "weights"),
        one("openvino", "bfloat16", 24, 0.0009, 16, 0.06),
        one("openvino", "int8", 40, 0.012, 8.1, 0.05, "dynamic"),
        one("openvino", "int4", 60, 0.28, 4.9, 0.09, "weights"),
    ]


def save(store, records):
    for each in records:
        folder = store / "sweep" / f"{next(_SECONDS):06}"
        folder.mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(each, indent=1))
    return store
