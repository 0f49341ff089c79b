"""Our default int8 against one call of ONNX Runtime's own quantiser: one thread, in turns in one process."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from tests.calls import BRIEF, ROOT, Harness

TARGET = 1.05
JOBS = {
    "MiniLM, 128 tokens, over quantize_dynamic by channel": (
        "model.id=sentence-transformers/all-MiniLM-L6-v2",
        "model.dims.sequence_length=128",
    ),
    "ResNet-18, over quantize_static at its defaults": ("model.id=timm/resnet18.a1_in1k",),
}


def main():
    missed = False
    for title, job in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            ratios = Path(folder, "ratios.json")
            adapter = f"framework.adapter={ROOT / 'benchmarks/adapters/against_own_quantiser.py'}"
            # Through the shell's variables, since framework.env would have each call convert anew.
            call = Harness(Path(folder))(adapter, "dtype=int8", "threads=1", *job, *BRIEF, env={"RATIOS": ratios})
            assert ratios.exists(), call.stderr
            low, middle, high = statistics.quantiles(json.loads(ratios.read_text()))
            status, cosine = call.record["status"], call.record["correctness"]["cosine"]
        print(f"{title}: {middle:.3f}x (quartiles {low:.3f}-{high:.3f}), {status}, cosine {cosine:.4f}")
        missed |= middle > TARGET or status != "ok"
    sys.exit(f"Each must pass its check, and take at most {TARGET}x." if missed else 0)


if __name__ == "__main__":
    main()
