"""ONNX Runtime's adapter, as if the kernel for the node that the variable LAYER names had the mistake in FAULT."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from harness.worker.importing import import_file

RECIPES = Path(__file__).parents[2] / "recipes"
# An operator that follows the node, with its second operand.
FAULTS = {"scaled": ("Mul", 1.02), "shifted": ("Add", 0.03), "clipped": ("Min", 0.1), "nan": ("Pow", 0.5)}


def spoil(model):
    for place, node in enumerate(model.graph.node):
        if node.name == os.environ["LAYER"]:
            (op, operand), result = FAULTS[os.environ["FAULT"]], node.output[0]
            node.output[0] = "sound"
            model.graph.initializer.append(numpy_helper.from_array(np.float32(operand), "mistake"))
            model.graph.node.insert(place + 1, helper.make_node(op, ["sound", "mistake"], [result]))
            break
    return model


class FaultyLayer(import_file("shipped", str(RECIPES / "onnxruntime/adapter.py")).ADAPTER):
    def _open_session(self, file):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(spoil(onnx.load(str(file))), spoiled := str(Path(folder, "model.onnx")))
            return super()._open_session(Path(spoiled))


ADAPTER = FaultyLayer
