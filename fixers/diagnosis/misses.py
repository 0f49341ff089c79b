"""Explains why a library was not found."""

import os

from fixers.diagnosis import cuda_libraries, known_libraries
from fixers.diagnosis.faults import Fault, Redirect
from fixers.diagnosis.simulation import Run
from fixers.diagnosis.single_files import damaged
from fixers.diagnosis.wrong_python import missing_libpython, wrong_libc
from fixers.formats.binary import Binary, describe_platforms
from fixers.install.context import InstallContext
from fixers.install.copies import answers_to, is_private_name, is_vendored, stem_and_version
from fixers.install.interpreter import is_libpython
from fixers.install.pth_files import project_of
from fixers.kinds import Kind
from fixers.loaders.filesystem import is_within
from fixers.loaders.process import SYSTEM, Miss

_PART_OF_A_LIBC = ("libc.so", "libc.musl", "ld-musl", "ld-linux", "ld64.so", "libresolv.so.2", "libmvec.so.1")


def explain_miss(context: InstallContext, run: Run, miss: Miss) -> Fault | None:
    """Describe a library that was not found, with its cause and remedy. Return None if the miss is no fault."""
    requester, need = miss.requester, miss.need
    is_left_to_a_python = is_libpython(need.name) and not (context.bundle and context.python is None)
    if is_left_to_a_python and run.before:
        copy = context.files.real(miss.copy or "")
        if all(loaded.path != copy for loaded in run.before.at_start):
            return missing_libpython(context, run, miss)
    elif is_left_to_a_python and context.python is None and not miss.copy:
        return None  # It comes with the Python that the program is installed beside.
    built_for = requester.image.libc
    if built_for and built_for != run.loader.name and need.leaf.startswith(_PART_OF_A_LIBC):
        return wrong_libc(context, requester.path, built_for)
    fault = Fault(
        kind="missing-library",
        file=requester.path,
        lead="can't load",
        library=need.name,
        remedy="",
        arch=requester.image.arch,
        is_miss=True,
        tried=_tried(context, run, miss) or (f"nothing: no rpath says what {need.name} means",),
    )
    if miss.copy and need.name != requester.image.interpreter:
        return _misdirected(context, run, miss, miss.copy, fault)
    get = known_libraries.how_to_get_for(run.loader, need.leaf)
    return (
        _other_cuda(context, miss, fault, get)
        or _unusable(context, miss, fault, get)
        or _absent(context, miss, fault, get)
    )


def explain_masked_miss(context: InstallContext, run: Run, miss: Miss) -> Fault | None:
    """Describe a miss that an earlier import makes up for, if that is an accident.

    A file that leans on import order by design is healthy. One whose every rpath is dead does so by accident.
    """
    requester = miss.requester
    dead = run.loader.dead_rpaths(requester.image, requester.origin)
    if not (miss.copy and dead and len(dead) == len(requester.image.rpaths) and all(map(os.path.isabs, dead))):
        return None
    fault = explain_miss(context, run, miss)
    if fault is None or not fault.mendable:
        return None
    return fault._replace(
        kind="stale-path",
        severity="warning",
        lead="can load",
        tail=f" only because of an earlier import: the rpath {dead[0]} doesn't exist",
    )


def _tried(context: InstallContext, run: Run, miss: Miss) -> tuple[str, ...]:
    lines = []
    for place in miss.tried:
        line = f"{context.layout.show(place.path)} ({place.via})"
        if binary := context.files.binary(place.path):
            line += f": built for {binary.built_for}" if binary.images else f": {binary.damage or 'not a library'}"
        elif context.bundle and not is_within(place.path, context.layout.root):
            path = "the system's own libraries" if place.via == SYSTEM else os.path.normpath(place.path)
            line = path if place.via == SYSTEM else f"{path} ({place.via}): an absolute path doesn't count"
        elif place.via == SYSTEM:
            lines += [f"ld.so.cache ({place.via})"] if run.loader.name == "glibc" else []
            line = f"{os.path.dirname(place.path)}/ ({place.via})"
        lines.append(line)
    return tuple(dict.fromkeys(lines))


def _misdirected(context: InstallContext, run: Run, miss: Miss, copy: str, fault: Fault) -> Fault:
    """Describe a miss for which there is a good copy that nothing leads to."""
    layout, requester, name = context.layout, miss.requester, miss.need.name
    inner = name.removeprefix("@rpath")  # A framework's name has folders in it.
    folder = copy.removesuffix(inner) if inner != name and copy.endswith(inner) else os.path.dirname(copy)
    shown = "the top folder" if layout.show(folder) == "." else f"{layout.show(folder)}/"
    mine, theirs = layout.package_of(requester.path), layout.package_of(copy)
    holds_packages = context.whole_inventory.metadata or context.python or os.path.isfile(f"{mine}/__init__.py")
    elsewhere = bool(holds_packages and mine and theirs and mine != theirs)
    dead = run.loader.dead_rpaths(requester.image, requester.origin)
    editable = layout.editable_of(requester.path)

    kind: Kind
    if context.python and requester.path == context.python.path and is_within(copy, context.base_prefix or layout.home):
        kind, why = "stale-path", f"it was copied from a Python that is still there, and pyvenv.cfg leads to {shown}"
    elif context.bundle and (absolute := next(filter(lambda path: _leads_to(path, copy), (name, *dead)), None)):
        kind, why = "stale-path", f"the path {absolute} holds only until the folder is moved"
    elif not (layout.holds(copy) or is_within(copy, layout.movable)) and not (
        editable and is_within(copy, project_of(editable.site))
    ):
        kind, why = "missing-library", f"it is not in the environment, but {shown} has a copy"
    elif os.path.basename(copy) != miss.need.leaf:
        kind, why = "missing-library", f"nothing has that name, but {layout.show(copy)} is the same library"
    elif elsewhere and is_vendored(copy) and not is_private_name(miss.need.leaf):
        kind, why = "missing-library", f"it is not installed, but another package has a copy in {shown}"
    elif "/" in name and not name.startswith("@rpath/"):
        kind, why = "stale-path", f"that path leads to no usable file, but there is a copy in {shown}"
    elif elsewhere and not is_vendored(copy):
        kind, why = "sibling-package", f"no rpath leads to {shown}, in another package"
    elif dead:
        is_gone = "leads to nothing in the folder" if context.bundle else "doesn't exist"
        kind, why = "stale-path", f"the rpath {dead[0] or '.'} {is_gone}, and none leads to {shown}"
    else:
        kind, why = "missing-rpath", f"no rpath leads to {shown}"
    return fault._replace(
        kind=kind,
        tail=f": {why}",
        remedy=f"Run `python -m fixers fix`, which adds a path to {shown}.",
        cause=("reach", folder, kind == "missing-library" and copy),
        mendable=True,
        redirect=Redirect(requester.image.arch, requester.origin, miss.need, copy),
    )


def _leads_to(path: str, copy: str) -> bool:
    """Tell whether an absolute name or rpath leads to the copy where that lies now."""
    places = (path, f"{path}/{os.path.basename(copy)}")
    return os.path.isabs(path) and os.path.realpath(copy) in map(os.path.realpath, places)


def _other_cuda(context: InstallContext, miss: Miss, fault: Fault, get: str) -> Fault | None:
    """Describe a miss whose library is there from a release of CUDA that the file wasn't built for."""
    wanted = cuda_libraries.cuda_releases(miss.need.leaf)
    if not wanted or miss.need.leaf.startswith(("libcudnn", "libnccl")):  # Those have major versions of their own.
        return None
    for path, binary in [*context.copies.relatives(miss.need.leaf), *_relatives_on_search_path(context, miss)]:
        image = binary.image_for(miss.requester.image.platform)
        there = cuda_libraries.cuda_releases(os.path.basename(image.name or path)) if image else ()
        if there and set(there).isdisjoint(wanted) and "/stubs/" not in path:
            theirs, ours = (" or ".join(map(str, releases)) for releases in (wanted, there))
            return fault._replace(
                kind="cuda-major",
                tail=f": built for CUDA {theirs}, where {context.layout.show(path)} is CUDA {ours}'s",
                remedy=f"{get}. Or install the package's build for CUDA {ours}.",
                cause=("cuda-major", context.layout.package_of(fault.file), miss.need.leaf),
            )
    return None


def _unusable(context: InstallContext, miss: Miss, fault: Fault, get: str) -> Fault | None:
    """Describe a miss whose library is there in a file that is damaged, for another CPU or of another version."""
    need, platform, show = miss.need, miss.requester.image.platform, context.layout.show
    relatives = context.copies.relatives(need.leaf)
    namesakes = [
        *reversed(miss.unusable),
        *(binary for path, binary in relatives if os.path.basename(path) == need.leaf),
    ]
    for binary in namesakes:
        if binary.damage:
            return damaged(binary.path, binary.damage)._replace(tried=fault.tried)
        if binary.images and not binary.image_for(platform) and _counts(context, miss, binary):
            return fault._replace(
                kind="wrong-arch",
                tail=f": {show(binary.path)} is built for {binary.built_for}, not {describe_platforms([platform])}",
                remedy=f"No path edit helps. {get}, built for {platform[1]}.",
            )
    for path, binary in [*relatives, *_relatives_on_search_path(context, miss)]:
        image = binary.image_for(platform)
        if image is None or "/stubs/" in path or image.is_musl != miss.requester.image.is_musl:
            continue
        is_same = answers_to(path, binary, need)
        lacking = sorted(set(need.versions) - image.versions)
        if is_same and not lacking:
            continue
        if is_same or stem_and_version(os.path.basename(image.name or path))[1] != stem_and_version(need.leaf)[1]:
            return fault._replace(
                kind="wrong-version",
                tail=f": there is only {show(path)}, "
                + (f"which lacks {lacking[-1]}" if is_same else "another version"),
                remedy=f"{get}. It takes the version that has {need.leaf}, or a rebuild against the one that is there. "
                "Don't link one version under the other's name: that loads, then misbehaves.",
            )
    return None


def _counts(context: InstallContext, miss: Miss, binary: Binary) -> bool:
    """Tell whether a file for another machine is evidence of the cause.

    A Linux host's own libraries say nothing about a Mac, nor about a machine with another CPU.
    """
    return is_within(binary.path, context.layout.home) or not any(
        place.path.startswith(("/usr/lib", "/lib")) and context.files.real(place.path) == binary.path
        for place in miss.tried
    )


def _relatives_on_search_path(context: InstallContext, miss: Miss) -> list[tuple[str, Binary]]:
    stem, version = stem_and_version(miss.need.leaf)
    found = []
    for folder in dict.fromkeys(context.files.real(os.path.dirname(place.path)) for place in miss.tried):
        for name in context.files.names_in(folder) if folder and version else ():
            path = f"{folder}/{name}"
            if name.startswith(stem) and stem_and_version(name)[0] == stem and (binary := context.files.binary(path)):
                found.append((path, binary))
    return found


def _absent_from_bundle(miss: Miss, fault: Fault) -> Fault:
    if miss.need.name == miss.requester.image.interpreter:
        remedy = "A loader's path is always absolute. Name the system's own, with `patchelf --set-interpreter`."
        return fault._replace(lead="can't start without the loader", tail=", which isn't the system's", remedy=remedy)
    return fault._replace(
        tail=": the folder has no copy, and the system doesn't promise one",
        remedy="Copy it into the folder. If no path leads there, run `python -m fixers fix`.",
        cause=("absent", known_libraries.supplier(miss.need.leaf)),
    )


def _absent(context: InstallContext, miss: Miss, fault: Fault, get: str) -> Fault:
    leaf, image = miss.need.leaf, miss.requester.image
    if context.bundle:
        return _absent_from_bundle(miss, fault)
    requirements = {name for owner in context.distributions.owners(fault.file) for name in owner.requirements}
    wanted = known_libraries.requirement_with(leaf, requirements - context.distributions.names)
    if wanted and context.python is None:
        return fault._replace(
            kind="not-judged",
            severity="warning",
            lead="will need",
            tail=f" from {wanted}, a requirement that isn't here",
            remedy=f"Check an environment that holds {wanted} too.",
        )
    if miss.need.name == image.interpreter:
        remedy = "Reinstall the program, or rebuild it on this system."
        return fault._replace(lead="can't start without the loader", tail=", which isn't there", remedy=remedy)
    is_known = known_libraries.is_known(leaf)
    home = context.layout.package_of(fault.file) or context.distributions.owner(fault.file) or leaf
    return fault._replace(
        tail=": there is no copy in the environment or on the search path",
        remedy=f"{get}. If you have a copy, run `python -m fixers fix --search DIR` with its folder.",
        cause=("absent", known_libraries.supplier(leaf) if is_known else home),
    )
