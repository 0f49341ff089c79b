"""NNabla, with the mistake that the variable FAULT names."""

import os

import numpy as np

from harness.worker.adapter import Effective, Outputs, Step
from harness.worker.frameworks.nnabla import NNablaAdapter

FAULT = os.environ["FAULT"]


def spoiled(name, value):
    if FAULT == "flipped_filter" and name == "conv2.weight":
        return value[:, :, ::-1, ::-1]
    if FAULT == "dropped_bias" and name == "conv1.bias":
        return np.zeros_like(value)
    if FAULT == "half_weights":
        return value.astype(np.float16).astype(value.dtype)
    return value


class Miscalculating(NNablaAdapter):
    def load(self, network):
        sound = network.weights
        network.weights = lambda dtype: ((name, spoiled(name, value)) for name, value in sound(dtype))
        super().load(network)

    def compile(self, inputs, *arguments):
        step = super().compile(inputs[::-1] if FAULT == "rows_reversed" else inputs, *arguments)

        def read(result):
            outputs = step.read(result)
            logits, gradients = outputs.logits.copy(), dict(outputs.gradients)
            if FAULT == "nan":
                logits[-1, 3] = np.nan
            if FAULT == "zeroed_gradient":
                gradients["conv2.bias"] = np.zeros_like(gradients["conv2.bias"])
            return Outputs(logits, gradients)

        return Step(step.run, read)

    def effective(self):
        return Effective("cpu", "float16", None, None) if FAULT == "fallback" else super().effective()


ADAPTER = Miscalculating
