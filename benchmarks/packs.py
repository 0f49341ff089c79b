"""Packs of four real models: in a bare root, in turns with their runs, and for MiniLM beside conda-pack."""

import functools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from uv import find_uv_bin

from tests.calls import BRIEF, ROOT, Harness, write
from tests.support.packs import Pack, pack_of

WITHIN, PROCESSES = 0.05, 5
MOST_MB, MOST_PACKING_S, MOST_FIRST_ANSWER_S = 300, 20, 2
REVIEWS = f"model.input={ROOT / 'examples/reviews.csv'}"
MODULE = """
import torch
from torch import nn

def build():
    layers = [each for width in (3, 32, 32) for each in (nn.Conv2d(width, 32, 3), nn.BatchNorm2d(32), nn.ReLU())]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)), torch.randn(2, 3, 96, 96)
"""
JOBS = {
    "onnxruntime": ("model.id=sentence-transformers/all-MiniLM-L6-v2", REVIEWS),
    "openvino": ("model.id=distilbert/distilbert-base-uncased-finetuned-sst-2-english", REVIEWS, "dtype=int8"),
    "torch": ("model.path=net.py",),
    "llama_cpp": ("model.id=HuggingFaceTB/SmolLM2-135M-Instruct", "workload=generate", "dtype=int4"),
}


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def megabytes(folder):
    return sum(each.lstat().st_size for each in folder.rglob("*") if not each.is_dir()) / 1e6


def step_ratios(harness, framework, keys, pack):
    """Returns the pack's step over the run's, for each pair of fresh processes."""
    ratios, adapter = [], f"framework.adapter={ROOT / 'benchmarks/adapters/against_pack.py'}"
    unscored = ["workload.scored_tokens=0"] * ("workload=generate" in keys)
    for number in range(PROCESSES):
        variables = {"FRAMEWORK": framework, "PACK": pack.folder, "RATIO": harness.folder / f"ratio-{number}"}
        call = harness(*keys, adapter, *unscored, *BRIEF, env=variables)
        assert call.statuses[-1] == "ok", call.stderr
        ratios.append(json.loads(variables["RATIO"].read_text()))
    return sorted(ratios)


def beside_conda_pack(harness, run):
    """Prints MiniLM's figures, and tells whether they meet the targets."""
    folder, prefix = harness.folder, json.loads((run / "result.json").read_text())["environment"]["path"]
    tool = [find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "--target", folder / "tool"]
    subprocess.run([*tool, "conda-pack==0.9.*", "setuptools<80"], check=True)
    theirs = [sys.executable, "-c", "from conda_pack.cli import main; main()", "-q", "-p", prefix, "--format"]
    variables = os.environ | {"PYTHONPATH": str(folder / "tool")}
    quietly = functools.partial(subprocess.run, check=True, capture_output=True)
    ways = {
        "ours": lambda to: quietly([sys.executable, "-m", "harness", "pack", run, "--to", to]),
        "no-archive": lambda to: quietly([*theirs, "no-archive", "-o", to], env=variables),
        "tar.gz": lambda to: quietly([*theirs, "tar.gz", "-o", to], env=variables),
    }
    times = {name: [] for name in ways}
    for turn in range(3):
        for name, make in ways.items():
            times[name].append(seconds(lambda: make(folder / f"{turn}.{name}")))  # noqa: B023
    pack, taken = Pack(folder / "0.ours"), {name: statistics.median(each) for name, each in times.items()}
    first = statistics.median(seconds(lambda: pack.predict("--text", "A fine film.")) for _ in range(5))
    zipping = seconds(lambda: subprocess.run(["tar", "-czf", "ours.tar.gz", "0.ours"], cwd=folder, check=True))
    zipped = [(folder / name).stat().st_size / 1e6 for name in ("ours.tar.gz", "0.tar.gz")]
    print(
        f"pack: {megabytes(pack.folder):.0f} MB with the model's {megabytes(pack.folder / 'model'):.0f}, in "
        f"{taken['ours']:.1f} s; {zipped[0]:.0f} MB by tar -czf, in {zipping:.1f} s more; first answer {first:.2f} s\n"
        f"conda-pack, with no model or tokenizer: {megabytes(folder / '0.no-archive'):.0f} MB in "
        f"{taken['no-archive']:.1f} s; {zipped[1]:.0f} MB as tar.gz, in {taken['tar.gz']:.1f} s"
    )
    return megabytes(pack.folder) < MOST_MB and taken["ours"] < MOST_PACKING_S and first < MOST_FIRST_ANSWER_S


def measure(harness, framework):
    keys, is_met = (f"framework={framework}", "threads=1", *JOBS[framework]), True
    write(harness.folder / "net.py", MODULE)
    if framework == "onnxruntime":
        found = json.loads(harness("tune", *keys, "dtype=float32,int8", "--pack", "pack", "--json").stdout)
        keys, pack = (*keys, *found["winner"]), Pack(harness.folder / "pack")
        is_met = beside_conda_pack(harness, Path(found["run"]))
    else:
        pack = pack_of(harness, *keys)
    pack = Pack(shutil.move(pack.folder, harness.folder / "a new place"))
    write(harness.folder / "given/texts.txt", "The film was a joy to watch.\nThe capital of France is\n")
    np.save(harness.folder / "given/arrays.npy", np.random.default_rng(0).normal(size=(2, 3, 96, 96)))
    given = "/tmp/given/" + ("arrays.npy" if framework == "torch" else "texts.txt")
    print(pack.in_a_bare_root("check"), end="")
    print(
        *(each[:150] for each in pack.in_a_bare_root("predict", given, given=harness.folder / "given").splitlines()),
        sep="\n",
    )
    ratios = step_ratios(harness, framework, keys, pack)
    ratio = statistics.median(ratios)
    print(f"{megabytes(pack.folder):.0f} MB; its step is {ratio:.3f}x the run's ({ratios[0]:.3f}-{ratios[-1]:.3f})\n")
    return is_met and abs(ratio - 1) < WITHIN


def main():
    missed = []
    for framework in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            missed += [framework] * (not measure(Harness(Path(folder)), framework))
    sys.exit(f"These missed a target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
