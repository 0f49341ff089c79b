"""Reporting on 1,000 and 10,000 records, against reading and parsing their JSON. Start-up is left out of both."""

import contextlib
import io
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness.cli import report
from harness.report import load
from tests.calls import Harness

REPEATS, ENOUGH_S = 5, 10
FILES = {"HTML": "--html", "CSV": "--csv", "Markdown": "--markdown", "XLSX": "--xlsx"}


def fill(store, real, count, rounds):
    """Copies of real records, each with a request, a start and times of its own."""
    noise = random.Random(0)
    for place in range(count):
        point, turn = divmod(place, rounds)
        record = json.loads(real[point % len(real)])
        factor = noise.uniform(0.95, 1.05)
        record["request"] |= {"round": turn, "batch": 1 + point // len(real) % 50, "seed": point // len(real) // 50}
        record |= {"point_id": f"{point:016x}", "started_at": f"2025-01-01T00:00:00.{place:06}+00:00"}
        timings = record["timings"]
        timings |= {"median_s": timings["median_s"] * factor, "samples_s": [s * factor for s in timings["samples_s"]]}
        folder = store / f"sweep-{place // 100}" / f"{place:05}-run"
        folder.mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(record, indent=1))
    return sorted(store.glob("*/*/result.json"))


def seconds(work):
    """Processor time, which other load on the machine disturbs less than it does the clock."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        start = time.process_time()
        work()
        return time.process_time() - start


def parse(files):
    """The quickest way: the files are already found, and nothing is kept."""
    for file in files:
        json.loads(file.read_bytes())


def outputs(folder):
    def writing(flag):
        return lambda store: report.main([str(store), flag, str(folder / "out")])

    return {
        "terminal": lambda store: report.main([str(store)]),
        "DataFrame": load,
        "JSON": lambda store: report.main([str(store), "--json"]),
        **{name: writing(flag) for name, flag in FILES.items()},
    }


def side_by_side(make, small, large, files):
    make(small)
    trials = []
    while len(trials) < REPEATS and sum(map(sum, trials)) < ENOUGH_S:
        trials.append((seconds(lambda: parse(files)), seconds(lambda: make(large)), seconds(lambda: make(small))))
    parsing, reporting = (statistics.median(trial[place] for trial in trials) for place in (0, 1))
    ratio = statistics.median(ours / theirs for theirs, ours, _ in trials)
    growth = statistics.median(ours / fewer for _, ours, fewer in trials)
    return f"{reporting:5.2f} s; parsing {parsing:.2f} s; {ratio:4.1f}x parsing; {growth:4.1f}x 1,000 records"


def main():
    """Arguments choose among the outputs."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        call = Harness(folder)("model=tiny", "framework=onnxruntime,nnabla,torch", "threads=1", "measure.steps=20")
        real = [(each / "result.json").read_text() for each in call.folders]
        for rounds in (10, 1):
            small, large = folder / "small", folder / "large"
            fill(small, real, 1_000, rounds)
            files = fill(large, real, 10_000, rounds)
            print(f"10,000 records: {10_000 // rounds:,} points of {rounds} rounds")
            for output, make in outputs(folder).items():
                if output in sys.argv[1:] or not sys.argv[1:]:
                    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                        line = side_by_side(make, small, large, files)
                    print(f"  {output:10}{line}", flush=True)
            shutil.rmtree(small)
            shutil.rmtree(large)


if __name__ == "__main__":
    main()
