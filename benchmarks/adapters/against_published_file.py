"""For the export benchmark: ONNX Runtime's adapter, whose ONNX file first takes turns with a published one."""

import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

from harness.worker.importing import import_file

RECIPES = Path(__file__).parents[2] / "recipes"
# Where a session's memory happens to lie moves its time by a few percent, so each file gets several.
SESSIONS, TURNS = 12, 30


def ratio_in_new_sessions(ours, theirs, inputs, opens_ours_first):
    """The median of our time over theirs, in alternating order."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    orders = (theirs, ours), (ours, theirs)
    sessions = {file: onnxruntime.InferenceSession(file, options) for file in orders[opens_ours_first]}
    np.testing.assert_allclose(*(each.run(None, inputs)[0] for each in sessions.values()), atol=1e-4)

    def timed(file):
        start = time.perf_counter()
        sessions[file].run(None, inputs)
        return time.perf_counter() - start

    turns = [{file: timed(file) for file in orders[turn % 2]} for turn in range(TURNS)]
    return statistics.median(each[ours] / each[theirs] for each in turns)


class Comparing(import_file("shipped", str(RECIPES / "onnxruntime/adapter.py")).ADAPTER):
    def compile(self, feed):
        if not (result := Path(os.environ["RATIOS"])).exists():
            files = self.job.model.onnx.files[str(feed.batch)], os.environ["PUBLISHED"]
            ratios = [ratio_in_new_sessions(*files, feed.inputs, number % 2) for number in range(SESSIONS)]
            result.write_text(json.dumps(ratios))
        return super().compile(feed)


ADAPTER = Comparing
