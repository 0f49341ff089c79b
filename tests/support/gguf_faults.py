"""Plants a fault in a copy of a GGUF file. As a program, in the models' Python: FAULT SOURCE TARGET."""

import shutil
import subprocess
import sys


def spoil(python, fault, source, target):
    subprocess.run([python, __file__, fault, source, target], check=True, timeout=300)
    return target


def _plant(fault, source, target):
    import gguf

    reader = gguf.GGUFReader(shutil.copyfile(source, target), "r+")
    tensors = {each.name: each.data for each in reader.tensors}
    if fault.startswith("rope_base="):
        field = reader.fields["llama.rope.freq_base"]
        field.parts[field.data[0]][0] = float(fault.partition("=")[2])
    elif fault.startswith("zero_a_fifth="):
        tensors[fault.partition("=")[2]][::5] = 0
    elif fault == "misspell":
        field = reader.fields["tokenizer.ggml.tokens"]
        field.parts[field.data[300]][-1] = ord("#")
    else:
        one, other = (tensors[name] for name in fault.removeprefix("swap=").split(","))
        one[:], other[:] = other.copy(), one.copy()
    reader.data.flush()


if __name__ == "__main__":
    _plant(*sys.argv[1:])
