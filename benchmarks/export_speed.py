"""Our export of MiniLM against the published ONNX file, on ONNX Runtime: one thread, 128 tokens, in turns."""

import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

from tests.calls import BRIEF, ROOT, Harness

MINILM = "model.id=sentence-transformers/all-MiniLM-L6-v2", "model.dims.sequence_length=128"
PUBLISHED, REVISION = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"
TARGET = 1.03


def main():
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    published = hf_hub_download(PUBLISHED, "onnx/model.onnx", revision=REVISION)
    with tempfile.TemporaryDirectory() as folder:
        ratios = Path(folder, "ratios.json")
        call = Harness(Path(folder))(
            "framework=onnxruntime",
            f"framework.adapter={ROOT / 'benchmarks/adapters/against_published_file.py'}",
            f"framework.env.PUBLISHED={published}",
            f"framework.env.RATIOS={ratios}",
            "threads=1",
            *MINILM,
            *BRIEF,
        )
        assert call.status == 0, call.stderr
        assert call.record["correctness"]["passed"], call.stdout
        by_sessions = json.loads(ratios.read_text())
    middle, low, high = statistics.median(by_sessions), min(by_sessions), max(by_sessions)
    print(f"MiniLM, our export over {PUBLISHED}: {middle:.3f}x ({low:.3f}-{high:.3f} in {len(by_sessions)} pairs)")
    if middle > TARGET:
        sys.exit(f"That misses the target of {TARGET}x.")


if __name__ == "__main__":
    main()
