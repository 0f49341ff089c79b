"""Gets an engine and an image, or says exactly what is missing."""

import os
import re
import shutil
import tarfile
from pathlib import Path

from harness.config.spec import RuntimeSpec
from harness.environments.containers.container import Container
from harness.environments.installers import conda_tool
from harness.errors import BuildError, UnsupportedError
from harness.system import machine
from harness.system.cache import Announce, fill_once
from harness.system.hashing import hash_data, hash_file
from harness.system.locations import cache_root
from harness.system.supervise import run_tool
from harness.system.text import last_line

_DEBIAN = re.compile(r"debian:([a-z]+)(-slim)?")
# Its daemon does the work, so a stall can't be told from a large download.
_ENGINE_SECONDS = 3600


def obtain_container(spec: RuntimeSpec, announce: Announce) -> Container:
    """Returns the container for `runtime`, by the first engine that can get its image."""
    assert spec.image
    if machine.host_platform() != "linux":
        raise UnsupportedError(
            "runtime=container needs a Linux host, since the same environment runs inside. Use runtime=host."
        )
    if not (local := spec.local_image):
        for engine in ("docker", "podman"):
            if spec.engine in ("auto", engine) and (info := machine.output_of(engine, "info")) is not None:
                try:
                    return _pull_image(engine, spec.image, _user_options(info), announce)
                except BuildError:
                    if spec.engine != "auto" or not _DEBIAN.fullmatch(spec.image):
                        raise
                    # Many machines reach Debian's packages, and no registry of images.
                    announce(f"{engine} can't get {spec.image}, so the next engine is tried")
    if spec.engine not in ("auto", "bubblewrap"):
        cause = "runs named images, not folders or archives" if local else f"does not answer `{spec.engine} info`"
        raise UnsupportedError(f"{spec.engine} {cause}. Start it and name an image, or use runtime.engine=bubblewrap.")
    if not local and not _DEBIAN.fullmatch(spec.image):
        raise UnsupportedError(
            f"The image {spec.image} needs Docker or Podman, and neither answers here. Start one, or set "
            "runtime.image to debian:SUITE, or to a folder or tar archive that holds a root file system."
        )
    program = _find_bubblewrap()
    if local:
        root = local if local.is_dir() else _unpack_image(local, announce)
    else:
        root = _bootstrap_debian(_DEBIAN.sub(r"\1", spec.image), program, announce)
    return Container(
        "bubblewrap", program, spec.image, root, hash_data([root, hash_file(_find_libc(root, spec.image))])
    )


def _find_libc(root: Path, image: str) -> Path:
    for pattern in ("usr/lib*/libc.so.6", "usr/lib/*/libc.so.6", "lib*/libc.so.6", "lib/*/libc.so.6"):
        for file in sorted(root.glob(pattern)):
            return file
    raise UnsupportedError(f"{image} holds no glibc, which the frameworks need. Give a root file system that has it.")


def _find_bubblewrap() -> str:
    program = shutil.which("bwrap") or str(conda_tool("bubblewrap 0.11.*") / "bin" / "bwrap")
    trial = run_tool(
        [program, "--unshare-net", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "true"], seconds=60
    )
    if trial.returncode != 0:
        raise UnsupportedError(
            f"bubblewrap can't start a container here ({trial.output.strip()}). It needs user namespaces: allow them, "
            "install your distribution's bubblewrap, or start Docker or Podman."
        )
    return program


def _bootstrap_debian(suite: str, bubblewrap: str, announce: Announce) -> Path:
    """Returns the root file system of a Debian suite, which debootstrap fetches once."""

    def fill(folder: Path) -> None:
        if not (debootstrap := shutil.which("debootstrap", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")):
            raise UnsupportedError(
                f"debian:{suite} needs Docker, Podman or debootstrap, and none is here. Install one (as in "
                "`apt-get install debootstrap`), or set runtime.image to a folder that holds a root file system."
            )
        announce(f"Fetching Debian {suite}; later runs reuse it")
        # The unpacked base packages are enough to run in. Unpacking them needs only a user namespace's root.
        as_root = (
            []
            if os.getuid() == 0
            else [bubblewrap, "--dev-bind", "/", "/", "--unshare-user", "--uid", "0", "--gid", "0"]
        )
        variables = os.environ | {"TAR_OPTIONS": "--no-same-owner", "container": "lxc"}
        process_exit = run_tool(
            [*as_root, debootstrap, "--foreign", "--variant=minbase", suite, folder / "root"],
            variables=variables,
            downloads=True,
        )
        if process_exit.returncode != 0:
            last = last_line(process_exit.output, "no message")
            raise BuildError(
                f"Fetching Debian {suite} failed: {last}. Check the suite's name and the network.", process_exit.output
            )
        shutil.rmtree(folder / "root/var/cache/apt", ignore_errors=True)

    return fill_once(cache_root() / "images" / f"debian-{suite}-{machine.host_arch()}", fill, announce) / "root"


def _user_options(info: str) -> tuple[str, ...]:
    """Returns the options that make the worker this user. They go by `info`, since `docker` may be Podman."""
    if re.search(r"^ *rootless(: true)?$", info, re.MULTILINE):
        # Its root is this user, and any other id is a subordinate one.
        return ("--user", "0:0")
    remaps_ids = re.search(r"^ *userns$", info, re.MULTILINE)
    return ("--user", f"{os.getuid()}:{os.getgid()}", *(["--userns", "host"] if remaps_ids else []))


def _pull_image(engine: str, image: str, user_options: tuple[str, ...], announce: Announce) -> Container:
    """Has Docker or Podman get an image, and unpacks a copy for the fixers to judge by."""

    def call(*arguments: str | Path) -> str:
        process_exit = run_tool([engine, *arguments], seconds=_ENGINE_SECONDS)
        if process_exit.returncode != 0:
            raise BuildError(
                f'`{engine} {arguments[0]}` failed for {image}, and said "{last_line(process_exit.output)}". Check the '
                "image's name and the engine, or choose another runtime.engine.",
                process_exit.output,
            )
        return last_line(process_exit.output)

    inspect = ("image", "inspect", "--format", "{{.Id}}", "--", image)
    if machine.output_of(engine, *inspect) is None:
        announce(f"Pulling {image}")
        call("pull", "--", image)
    # Only Docker names the hash, and the same image should be unpacked once.
    identity = call(*inspect).removeprefix("sha256:")

    def fill(folder: Path) -> None:
        stopped = call("create", identity, "true")
        try:
            call("export", "--output", folder / "image.tar", stopped)
        finally:
            machine.output_of(engine, "rm", stopped)
        _extract(folder / "image.tar", folder / "root")
        (folder / "image.tar").unlink()

    root = fill_once(cache_root() / "images" / hash_data(identity)[:16], fill, announce) / "root"
    _find_libc(root, image)
    return Container(engine, shutil.which(engine) or engine, image, root, identity, user_options)


def _unpack_image(archive: Path, announce: Announce) -> Path:
    def fill(folder: Path) -> None:
        announce(f"Unpacking {archive.name}")
        _extract(archive, folder / "root")

    return fill_once(cache_root() / "images" / hash_file(archive)[:16], fill, announce) / "root"


def _extract(archive: Path, root: Path) -> None:
    def kept(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        """Filters an archive's member. A root file system needs its absolute links, but none is written through."""
        if member.isdev():
            return None
        if member.islnk():
            return tarfile.data_filter(member, destination)
        checked = tarfile.tar_filter(member, destination)
        return checked.replace(mode=checked.mode | (0o700 if checked.isdir() else 0o600), deep=False)

    try:
        with tarfile.open(archive) as contents:
            contents.extractall(root, filter=kept)
    except (tarfile.TarError, EOFError) as error:
        raise BuildError(
            f"{archive} is no sound tar archive of a root file system ({error}). Export it again."
        ) from None
