"""The shipped adapter that the variable FRAMEWORK names, with the mistake that the variable FAULT names."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from harness.contract.adapter import Answer, Effective
from harness.worker.importing import import_file

RECIPES = Path(__file__).parents[2] / "recipes"
FAULT = os.environ["FAULT"]


def spoiled(name, value):
    # In tiny_transformer, gemm3 gives the first layer's values, and gemm4 is the square one after its attention.
    if FAULT == "flipped_filter" and name == "conv2.weight":
        return value[:, :, ::-1, ::-1].copy()
    if FAULT == "dropped_bias" and name == "conv1.bias":
        return np.zeros_like(value)
    if FAULT == "dropped_values_bias" and name == "gemm3.bias":
        return np.zeros_like(value)
    if FAULT == "transposed_weight" and name == "gemm4.weight":
        return value.T.copy()
    if FAULT == "half_weights":
        return value.astype(np.float16).astype(value.dtype)
    return value


def misfed(inputs):
    if FAULT == "rows_reversed":
        return {name: each[::-1].copy() for name, each in inputs.items()}
    if FAULT == "ignored_mask":
        return {**inputs, "attention_mask": np.ones_like(inputs["attention_mask"])}
    return inputs


def misread(answer, inputs):
    outputs, gradients = {name: each.copy() for name, each in answer.outputs.items()}, dict(answer.gradients)
    first, last = next(iter(outputs)), list(outputs)[-1]
    if FAULT == "nan":
        outputs[first][-1, 3] = np.nan
    if FAULT == "spoiled_second_output":
        outputs[last] *= float(os.environ.get("FACTOR", 1.05))
    if FAULT == "skipped_second_output":
        del outputs[last]
    if FAULT == "other_padding":
        outputs[first][inputs["attention_mask"] == 0] = 99
    if FAULT == "zeroed_gradient":
        gradients["conv2.bias"] = np.zeros_like(gradients["conv2.bias"])
    if FAULT == "zeroed_table_gradient":
        gradients["gather1.table"] = np.zeros_like(gradients["gather1.table"])
    return Answer(outputs, gradients)


class Miscalculating(
    import_file("shipped", str(RECIPES / os.environ.get("FRAMEWORK", "nnabla") / "adapter.py")).ADAPTER
):
    def load(self, model):
        sound = model.weights
        model.weights = lambda dtype: ((each, spoiled(each.name, value)) for each, value in sound(dtype))
        super().load(model)

    def compile(self, feed):
        optimizer = feed.optimizer
        if FAULT == "skipped_update":
            optimizer = dataclasses.replace(optimizer, learning_rate=0.0)
        if FAULT == "forgotten_averages":
            optimizer = dataclasses.replace(optimizer, betas=(0.0, 0.0))
        step = super().compile(dataclasses.replace(feed, inputs=misfed(feed.inputs), optimizer=optimizer))
        return dataclasses.replace(
            step,
            read=lambda result: misread(step.read(result), feed.inputs),
            set_inputs=lambda inputs: step.set_inputs(misfed(inputs)),
        )

    def decoder(self, batch, length):
        sound = super().decoder(batch, length)
        shift = FAULT == "position_off_by_one"
        return dataclasses.replace(sound, advance=lambda tokens, at: sound.advance(tokens, at and at - shift))

    def effective(self):
        return Effective("cpu", "float16") if FAULT == "fallback" else super().effective()


ADAPTER = Miscalculating
