"""Takes back a wheel's manylinux tags, so that auditwheel gives it only those that hold."""

import os
import re

from fixers.install.scene import Scene


def without_manylinux(text: str) -> str:
    return re.sub(r"-(\w+\.)*manylinux(\d+|_\d+_\d+)_(\w+)(\.(?!whl)\w+)*(?=\.whl$|\s*$)", r"-linux_\3", text)


def drop_manylinux_tags(scene: Scene) -> list[str]:
    """auditwheel keeps the tags that it finds, even if what it vendors makes them untrue. Returns the changed files."""
    files = [path for folder in scene.inventory.metadata if os.path.isfile(path := f"{folder}/WHEEL")]
    for path in files:
        with open(path, "r+", encoding="utf-8", errors="surrogateescape") as file:
            lines = dict.fromkeys(without_manylinux(line) if line.startswith("Tag:") else line for line in file)
            file.seek(0)
            file.writelines(lines)
            file.truncate()
    return files
