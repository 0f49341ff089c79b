"""One more point of a sweep, against optimum-benchmark's, on the same PyTorch and the same hub model."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmarks.sweep_cost import seconds
from tests.calls import Harness, write
from tests.support.conda_tools import cached_folder

TURNS, FURTHER = 5, 3
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
POINT = (
    *("framework=torch", f"model.id={MODEL}", "model.dims.sequence_length=16"),
    *("threads=1", "measure.steps=5", "measure.warmup=1"),
)
CONFIG = """
defaults: [benchmark, {scenario: inference}, {launcher: process}, {backend: pytorch}, _self_]
name: minilm
backend: {device: cpu, task: feature-extraction, library: transformers, intra_op_num_threads: 1}
scenario:
  energy: false
  iterations: 5
  duration: 0
  warmup_runs: 1
  input_shapes: {batch_size: 1, sequence_length: 16}
"""


def install(prefix, folder):
    """pip, because it sees the PyTorch underneath and so fetches no other."""
    subprocess.run([prefix / "bin/python", "-m", "venv", "--system-site-packages", folder], check=True)
    wanted = ["optimum-benchmark==0.6.0", "transformers<5"]
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *wanted], check=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        harness = Harness(Path(name))
        prefix = Path(harness("framework=torch", "model=tiny").record["environment"]["path"])
        peer = cached_folder(f"optimum-{prefix.parent.name}", lambda folder: install(prefix, folder)) / "bin/python"
        variables = os.environ | {"OVERRIDE_BENCHMARKS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        write(Path(name, "minilm.yaml"), CONFIG)
        fetching = (
            f"from transformers import pipeline; pipeline('feature-extraction', {MODEL!r}).save_pretrained('model')"
        )
        subprocess.run([peer, "-c", fetching], cwd=name, env=variables | {"HF_HUB_OFFLINE": "0"}, check=True)

        def ours(points):
            call = harness(*POINT, f"batch=range(1,{points + 1})")
            assert call.status == 0, call.stderr

        def theirs(points):
            entry = ["-c", "from optimum_benchmark.cli import main; main()", "-cd", name, "-cn", "minilm", "-m"]
            sweep = f"scenario.input_shapes.batch_size=range(1,{points + 1})"
            done = subprocess.run(
                [peer, *entry, "backend.model=model", sweep], cwd=name, env=variables, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr

        ours(1), theirs(1)
        turns = [
            [(seconds(each, 1 + FURTHER) - seconds(each, 1)) / FURTHER for each in (ours, theirs)] for _ in range(TURNS)
        ]
    mine, peers = map(statistics.median, zip(*turns, strict=True))
    ratios = sorted(peer / own for own, peer in turns)
    print(
        f"a further point of MiniLM on PyTorch: {mine:.2f} s, optimum-benchmark's {peers:.2f} s: "
        f"{statistics.median(ratios):.1f}x ({ratios[0]:.1f}-{ratios[-1]:.1f})"
    )


if __name__ == "__main__":
    main()
