"""Our tokens a second on ONNX Runtime against onnxruntime-genai's generator: one thread, in turns in one process."""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.models.sources.model_builder import PACKAGES
from harness.models.sources.model_packages import packages_for
from tests.calls import BRIEF, ROOT, Harness
from tests.support.conda_tools import cached_folder

TARGET = 0.9
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOB = f"model.id={MODEL}", "workload=generate", "workload.scored_tokens=0", "workload.new_tokens=8", "threads=1", *BRIEF
PRECISIONS = {"float32": "fp32", "int4": "int4"}
FINDING = (
    "import sys, transformers; print(transformers.utils.cached_file(sys.argv[1], 'config.json', revision=sys.argv[2]))"
)
# PyTorch comes first, since it needs a newer libstdc++ than the system's, which onnxruntime-genai would load.
BUILDING = "import runpy, torch; runpy.run_module('onnxruntime_genai.models.builder', run_name='__main__')"


def builders_prefix(harness):
    """Returns the environment in which Rigbench runs the builder."""
    packages = json.dumps([*packages_for("transformers", ()), *PACKAGES])
    record = harness("framework=torch", "model=tiny", f"framework.packages={packages}", *BRIEF).records[-1]
    return Path(record["environment"]["path"])


def build_theirs(harness, python, precision, folder):
    """Runs the builder from its own command line, at its defaults."""
    revision = harness("framework=onnxruntime", *JOB).records[-1]["request"]["params"]["model.revision"]
    quiet = dict.fromkeys(("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE"), "1")
    run = functools.partial(subprocess.run, env=os.environ | quiet, check=True, text=True, capture_output=True)
    source = Path(run([python, "-c", FINDING, MODEL, revision]).stdout.strip()).parent
    places = "-i", source, "-o", folder, "-c", folder / "downloads", "--extra_options", "hf_token=false"
    run([python, "-c", BUILDING, "-p", precision, "-e", "cpu", *places])


def main():
    missed = False
    for dtype, precision in PRECISIONS.items():
        with tempfile.TemporaryDirectory() as folder:
            harness, speeds = Harness(Path(folder)), Path(folder, "speeds.json")
            prefix = builders_prefix(harness)
            build = functools.partial(build_theirs, harness, prefix / "bin/python", precision)
            adapter = f"framework.adapter={ROOT / 'benchmarks/adapters/against_genai.py'}"
            # Through the shell's variables, since framework.env would have each call convert anew.
            variables = {
                "SPEEDS": speeds,
                "GENAI_MODEL": cached_folder(f"genai-0.18-smollm2-{precision}", build),
                "GENAI_PACKAGES": next(prefix.glob("lib/python*/site-packages")),
            }
            call = harness("framework=onnxruntime", adapter, f"dtype={dtype}", *JOB, env=variables)
            assert speeds.exists(), call.stderr
            rounds, passed = json.loads(speeds.read_text()), call.records[-1]["correctness"]["passed"]
        ratios = sorted(ours / peers for ours, peers in rounds)
        ours, peers = map(statistics.geometric_mean, zip(*rounds, strict=True))
        print(
            f"SmolLM2-135M in {dtype}: {ours:.1f} tokens a second, onnxruntime-genai's {peers:.1f}: "
            f"{ours / peers:.3f}x (rounds {ratios[0]:.3f}-{ratios[-1]:.3f}), {'pass' if passed else 'NO PASS'}"
        )
        missed |= ours / peers < TARGET or not passed
    sys.exit(f"Each must pass its check, and reach {TARGET}x." if missed else 0)


if __name__ == "__main__":
    main()
