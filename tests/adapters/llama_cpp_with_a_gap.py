"""llama.cpp, with a gap of one position before the prompt's last token.

llama.cpp refuses a batch that skips a position, so this moves the earlier tokens in its cache instead.
"""

import ctypes
import dataclasses
from pathlib import Path

import llama_bridge

from harness.worker.importing import import_file

RECIPES = Path(__file__).parents[2] / "recipes"


class WithAGap(import_file("shipped", str(RECIPES / "llama_cpp/adapter.py")).ADAPTER):
    def decoder(self, batch, length):
        sound, library = super().decoder(batch, length), llama_bridge.library()
        # A session begins with its model and its context.
        context = ctypes.cast(self._model.session, ctypes.POINTER(ctypes.c_void_p))[1]
        library.llama_get_memory.restype = ctypes.c_void_p
        memory = ctypes.c_void_p(library.llama_get_memory(ctypes.c_void_p(context)))

        def advance(tokens, position):
            logits = sound.advance(tokens, position + 1)
            if not position:
                library.llama_memory_seq_add(memory, 0, 1, tokens.shape[1], -1)
            return logits

        return dataclasses.replace(sound, advance=advance)


ADAPTER = WithAGap
