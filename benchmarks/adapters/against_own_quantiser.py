"""For the quantising benchmark: ONNX Runtime's adapter, whose step first takes turns with a plainly quantised file."""

import json
import os
from pathlib import Path

import onnxruntime as ort

from harness.worker.importing import import_file
from harness.worker.loop import time_steps

RECIPES = Path(__file__).parents[2] / "recipes"
PAIRS, BLOCK = 150, 3


class Comparing(import_file("shipped", str(RECIPES / "onnxruntime/adapter.py")).ADAPTER):
    def convert(self, model, folder):
        from onnxruntime import quantization

        super().convert(model, folder)
        source, target, feeds = model.onnx_file(1), folder / "theirs.onnx", model.calibration(1)

        class Examples(quantization.CalibrationDataReader):
            def get_next(self):
                return next(feeds, None)

        if self.job.quantising.method == "dynamic":
            quantization.quantize_dynamic(source, target, ["MatMul"], per_channel=True)
        else:
            quantization.quantize_static(source, target, Examples())

    def compile(self, feed):
        step, options = super().compile(feed), ort.SessionOptions()
        options.intra_op_num_threads = 1
        session = ort.InferenceSession(str(Path(self.job.converted_folder, "theirs.onnx")), options)
        ours, theirs = step.run, lambda: session.run(None, feed.inputs)
        ours(), theirs()
        ratios = []
        for pair in range(PAIRS):
            order = (ours, theirs) if pair % 2 else (theirs, ours)
            times = {each: sum(time_steps([each], BLOCK)) for each in order}
            ratios.append(times[ours] / times[theirs])
        Path(os.environ["RATIOS"]).write_text(json.dumps(ratios))
        return step


ADAPTER = Comparing
