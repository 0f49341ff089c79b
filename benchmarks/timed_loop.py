"""The harness's timed loop against a bare one: AlexNet, one thread, alternating blocks in one process."""

import json
import statistics
import tempfile
from pathlib import Path

from tests.calls import BRIEF, ROOT, Harness


def main():
    for framework in ("onnxruntime", "nnabla", "theano"):
        with tempfile.TemporaryDirectory() as folder:
            ratios = Path(folder, "ratios.json")
            call = Harness(Path(folder))(
                f"framework={framework}",
                f"framework.adapter={ROOT / 'benchmarks/adapters/loop_comparing.py'}",
                f"framework.env.FRAMEWORK={framework}",
                f"framework.env.RATIOS={ratios}",
                "threads=1",
                *BRIEF,
            )
            assert call.status == 0, call.stderr
            recorded, whole = map(statistics.median, zip(*json.loads(ratios.read_text()), strict=True))
        print(f"{framework}: recorded time {recorded:.4f}x a bare loop's, whole loop {whole:.4f}x")


if __name__ == "__main__":
    main()
