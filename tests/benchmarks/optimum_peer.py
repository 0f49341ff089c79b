"""One more point of a sweep, against optimum-benchmark's, on the same PyTorch. Both time a tiny network."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.benchmarks.sweep_cost import POINT, further_point, seconds
from tests.calls import Harness, write
from tests.support.conda_tools import cached_folder

TURNS, FURTHER = 3, 2
MODEL = """
from transformers import ResNetConfig, ResNetForImageClassification
config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic", num_labels=10)
ResNetForImageClassification(config).save_pretrained("model")
"""
CONFIG = """
defaults: [benchmark, {scenario: inference}, {launcher: process}, {backend: pytorch}, _self_]
name: tiny
backend: {model: model, device: cpu, task: image-classification, library: transformers, intra_op_num_threads: 1}
scenario:
  energy: false
  iterations: 5
  duration: 0
  warmup_runs: 1
  input_shapes: {batch_size: 1, num_channels: 3, height: 32, width: 32}
"""


def install(prefix, folder):
    """pip, because it sees the PyTorch underneath and so fetches no other."""
    subprocess.run([prefix / "bin/python", "-m", "venv", "--system-site-packages", folder], check=True)
    wanted = ["optimum-benchmark==0.6.0", "transformers<5"]
    subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *wanted], check=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        harness = Harness(Path(name))
        prefix = Path(harness("framework=torch", *POINT).record["environment"]["path"])
        peer = cached_folder(f"optimum-{prefix.parent.name}", lambda folder: install(prefix, folder)) / "bin/python"
        variables = os.environ | {"OVERRIDE_BENCHMARKS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        subprocess.run([peer, "-c", MODEL], cwd=name, env=variables, check=True)
        write(Path(name, "tiny.yaml"), CONFIG)

        def theirs(points):
            entry = ["-c", "from optimum_benchmark.cli import main; main()", "-cd", name, "-cn", "tiny", "-m"]
            sweep = f"scenario.input_shapes.batch_size=range(1,{points + 1})"
            done = subprocess.run([peer, *entry, sweep], cwd=name, env=variables, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr

        theirs(1)
        pairs = [
            (further_point(harness, "torch"), (seconds(theirs, 1 + FURTHER) - seconds(theirs, 1)) / FURTHER)
            for _ in range(TURNS)
        ]
    ours, peers = map(statistics.median, zip(*pairs, strict=True))
    print(f"a further point on PyTorch: {ours:.2f} s, optimum-benchmark's {peers:.2f} s: {peers / ours:.1f}x")


if __name__ == "__main__":
    main()
