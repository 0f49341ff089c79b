"""Our steps on hub models against plain PyTorch and transformers' generate: one thread, in turns in one process."""

import json
import statistics
import tempfile
from pathlib import Path

from tests.calls import BRIEF, ROOT, Harness

MINILM = "model.id=sentence-transformers/all-MiniLM-L6-v2", "model.dims.sequence_length=16"
JOBS = {
    "MiniLM, eager, over a bare loop": MINILM,
    "MiniLM, compiled, over a bare loop": (*MINILM, "framework.options.compile=true"),
    "distilgpt2, time a token over generate's": ("model.id=distilbert/distilgpt2", "workload=generate"),
}


def main():
    for title, job in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            ratios = Path(folder, "ratios.json")
            adapter = f"framework.adapter={ROOT / 'benchmarks/adapters/against_bare_pytorch.py'}"
            call = Harness(Path(folder))(
                "framework=torch", adapter, f"framework.env.RATIOS={ratios}", "threads=1", *job, *BRIEF
            )
            assert call.status == 0, call.stderr
            low, middle, high = statistics.quantiles(json.loads(ratios.read_text()))
        print(f"{title}: {middle:.3f}x (quartiles {low:.3f}-{high:.3f})")


if __name__ == "__main__":
    main()
