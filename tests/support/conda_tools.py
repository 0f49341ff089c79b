"""Programs from conda-forge for the tests, installed once a machine and without root."""

import asyncio
import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import platformdirs


def cached_folder(name, fill) -> Path:
    """A folder that outlives the test run. `fill(folder)` runs once, however many test processes ask at once."""
    cache = Path(os.environ.get("RIGBENCH_TEST_CACHE") or platformdirs.user_cache_dir("rigbench-tests"))
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache.resolve() / name
    finished = cache / f"{name}.finished"
    with filelock.FileLock(cache / f"{name}.lock"):
        if not (finished.exists() and folder.exists()):
            # Filled where it will stay, as conda packages have their prefix written into them.
            finished.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            finished.touch()
    return folder


def digest(*words) -> str:
    return hashlib.sha256("\n".join(map(str, words)).encode()).hexdigest()[:12]


def install_conda_packages(prefix, *specs) -> None:
    """Make a prefix of one's own, for a test that changes it."""
    import rattler

    async def install():
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)

    # A thread of its own, so that the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: asyncio.run(install())).result()


def conda_prefix(*specs) -> Path:
    """A shared prefix that holds `specs`, such as "bubblewrap 0.11.*". Its programs are in bin/. Don't change it."""
    return cached_folder(f"conda-{digest(*sorted(specs))}", lambda prefix: install_conda_packages(prefix, *specs))
