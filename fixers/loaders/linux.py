"""Models what glibc's loader and musl's do alike."""

import os

from fixers.formats.binary import Binary
from fixers.formats.image import Need
from fixers.loaders.process import SYSTEM, Loaded, Loader, Miss, Place, Process, Trace


class LinuxLoader(Loader):
    """The base of the two Linux loaders, which load breadth first and know a file by its inode."""

    search_variable = "LD_LIBRARY_PATH"
    preload_variable = "LD_PRELOAD"

    def _prepare(self, process: Process, trace: Trace) -> None:
        main = process.main
        if main is None or not main.image.interpreter:
            return
        place = Place(self.files.as_written(main.image.interpreter), SYSTEM)
        binary = self.files.binary(place.path)
        if binary and binary.image_for(self.platform):
            self._map(process, place, binary, None, trace)
        elif not self._is_assumed(place):
            trace.misses.append(Miss(main, Need(main.image.interpreter), (place,), (binary,) if binary else (), None))

    def _load_dependencies(self, process: Process, roots: list[Loaded], trace: Trace) -> None:
        queue = list(roots)
        for requester in queue:  # Breadth first: the list grows as we go.
            known = len(trace.loaded)
            requester.providers = [self._resolve(process, requester, need, trace) for need in requester.image.needs]
            queue += trace.loaded[known:]

    def _origin(self, found_at: str, binary: Binary) -> str:
        return self.files.real(os.path.dirname(found_at)) or os.path.dirname(binary.path)

    def _file_key(self, binary: Binary) -> object:
        return binary.identity

    def _preloads(self) -> list[str]:
        return self.env.get(self.preload_variable, "").replace(":", " ").split()
