"""From the call to the worker's start, with the environment built, against a whole trivial Hydra app."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.calls import Harness, write

PAIRS = 21
HYDRA_APP = """\
import hydra

@hydra.main(version_base="1.3", config_path=".", config_name="app")
def main(config):
    pass

main()
"""
# The environment's Python imports this before the worker's first line.
STAMP = "import os, time\nopen(os.environ['STAMP'], 'w').write(repr(time.time()))\nos._exit(1)\n"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, stamp = Path(name), Path(name, "stamp")
        harness = Harness(folder)
        write(folder / "app.yaml", "batch: 1\n")
        app = write(folder / "app.py", HYDRA_APP)
        hook = write(folder / "hook" / "sitecustomize.py", STAMP).parent
        assert harness().status == 0
        ours, theirs = [], []
        for _ in range(PAIRS):
            start = time.time()
            subprocess.run([sys.executable, app], cwd=folder, check=True)
            theirs.append(time.time() - start)
            start = time.time()
            harness(f"framework.env.PYTHONPATH={hook}", f"framework.env.STAMP={stamp}")
            ours.append(float(stamp.read_text()) - start)
            stamp.unlink()
    ratio = statistics.median(mine / other for mine, other in zip(ours, theirs, strict=True))
    print(f"to the worker: {statistics.median(ours):.3f} s; Hydra: {statistics.median(theirs):.3f} s; {ratio:.2f}x")


if __name__ == "__main__":
    main()
