"""Plans repairs in memory: edit, diagnose again, and repeat. So a dry run is exact, and no file is written twice."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from fixers.diagnosis.diagnose import find_faults
from fixers.diagnosis.faults import Fault
from fixers.errors import RepairError
from fixers.formats.binary import Binary
from fixers.formats.image import Image
from fixers.formats.signature import is_signed_by_developer, needs_signature
from fixers.install.context import InstallContext
from fixers.install.layout import LINK_FOLDER
from fixers.install.pth_files import preload_file
from fixers.loaders.filesystem import is_within
from fixers.repairs.edits import Edited, MachoFitter, redirect_elf, through_link
from fixers.repairs.macho_writer import SIGNATURE_COMMAND_SIZE, with_room_updated
from fixers.repairs.second_copies import second_copies
from fixers.repairs.shared_runtime import plan_sharing
from fixers.reports import Repair

_MOST_ROUNDS = 12
_BORROWING_KINDS = ("missing-library", "duplicate-runtime", "shadowed")
_SYMBOL_KINDS = ("missing-symbol", "torch-abi")
_LOSES_IDENTITY = "An ad hoc signature replaces its developer's. `undo` brings that back."


@dataclass
class FileChange:
    """All that is to be done for one file."""

    original: Binary
    images: tuple[Image, ...]
    kind: str
    must_sign: bool = False
    links: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def relinks(self) -> bool:
        """Tell whether the change alters which libraries the file finds."""
        pairs = zip(self.original.images, self.images, strict=True)
        return bool(self.links) or any(
            (old.needs, set(old.rpaths)) != (new.needs, set(new.rpaths)) for old, new in pairs
        )

    @property
    def rewrites(self) -> bool:
        return self.must_sign or self.images != self.original.images


def _identity(fault: Fault) -> tuple[object, ...]:
    return fault.file, fault.kind, fault.library, fault.arch, fault.redirect and fault.redirect.origin


def _fails(fault: Fault) -> bool:
    return fault.severity == "error" or bool(fault.why_optional)


class Plan:
    """The repairs for a set of faults, and the files that have to be left alone."""

    def __init__(self, context: InstallContext, found: list[Fault], allow: Collection[str], *, absolute: bool) -> None:
        self._context, self._found, self._allow, self._absolute = context, found, allow, absolute
        self.changes: dict[str, FileChange] = {}
        self.preloads: dict[str, Fault] = {}  # by the .pth file to write
        self.refusals: dict[str, str] = {}
        self.remaining = found
        self._sharings = list(plan_sharing(context)) if "shared-runtime" in allow else []

    @property
    def links(self) -> dict[str, FileChange]:
        return {link: change for change in self.changes.values() for link in change.links}

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.preloads)

    def make(self) -> None:
        """Plan from scratch, leaving alone the files in `refusals`."""
        while True:
            self.changes, self.preloads = {}, {}
            self._publish()
            self.remaining = self._found
            self._share_runtimes()
            tried: set[object] = set()
            for _ in range(_MOST_ROUNDS):
                wanted = [fault for fault in self.remaining if self._is_wanted(fault) and _identity(fault) not in tried]
                if not wanted:
                    break
                tried.update(map(_identity, wanted))
                self._mend_all(wanted)
                self.remaining = find_faults(self._context)
            if harmful := self._harmful_changes():
                self.refusals.update(harmful)
            elif not (self._drop_failed_sharing() or self._avoid_second_copies()):
                return

    def _share_runtimes(self) -> None:
        redirections = [fault for sharing in self._sharings for fault in sharing.redirections]
        if redirections := [fault for fault in redirections if fault.file not in self.refusals]:
            self._mend_all(redirections)
            self.remaining = find_faults(self._context)

    def _drop_failed_sharing(self) -> bool:
        """Give up on sharing a runtime that some user can't be led to, as a part of that repair is of no use."""
        if not self._sharings:
            return False
        apart = {runtime for sharing in plan_sharing(self._context) for runtime in sharing.runtimes}
        for sharing in self._sharings:
            stuck = next((fault.file for fault in sharing.redirections if fault.file in self.refusals), None)
            if sharing.obstacle or stuck or apart.intersection(sharing.runtimes):
                why = f"{self._context.layout.show(stuck)} can't be changed: {self.refusals[stuck]}" if stuck else ""
                reason = sharing.obstacle or why or "new paths would not lead all its users to one copy"
                self.refusals.update(dict.fromkeys(sharing.runtimes, reason))
                self._sharings.remove(sharing)
                return True
        return False

    def _avoid_second_copies(self) -> bool:
        """Lead a file to the copy that is in the process anyway, or else refuse it. Tell whether to plan again."""
        context, show = self._context, self._context.layout.show
        relinked = [path for path, change in self.changes.items() if change.relinks]
        doubles = list(second_copies(self._unchanged, context, relinked)) if relinked else []
        untried = [
            each for each in doubles if each.other not in context.loaded_copies.by_importers.get(each.changed, ())
        ]
        for double in untried:
            context.loaded_copies.by_importers.setdefault(double.changed, set()).add(double.other)
        for double in () if untried else doubles:
            brought, other = show(double.brought), show(double.other)
            harm = (
                f"{brought} in place of {other}, which has more"
                if double.displaces
                else f"two copies of one library, {brought} and {other}"
            )
            self.refusals[double.changed] = f"`import {double.module}` would load {harm}"
        if untried:
            self.changes, self.preloads = {}, {}
            self._publish()
            context.copies.forget_choices()
            self._found = find_faults(context)
        return bool(doubles)

    @cached_property
    def _unchanged(self) -> InstallContext:
        return InstallContext(self._context.layout, self._context.conditions)

    def refuse_all(self, reason: str) -> None:
        self.refusals.update(dict.fromkeys([*self.changes, *(fault.file for fault in self.preloads.values())], reason))
        self.changes, self.preloads, self.remaining = {}, {}, self._found
        self._publish()

    def _is_wanted(self, fault: Fault) -> bool:
        is_allowed = not fault.opt_in or fault.opt_in in self._allow
        return fault.mendable and is_allowed and fault.file not in self.refusals

    def _harmful_changes(self) -> dict[str, str]:
        """Find the changes to refuse, each with its reason.

        A new rpath or preload can lead a file to a wrong copy of a library, or be overruled and do nothing.
        """
        known = {(fault.file, fault.library) for fault in self._found if _fails(fault) or fault.brought_by}
        harmful = {}
        for fault in self.remaining:
            is_new = bool(fault.library or fault.kind in _SYMBOL_KINDS) and (fault.file, fault.library) not in known
            outcome = " ".join(filter(None, [fault.lead, fault.library])) + fault.tail
            if fault.file in self.changes and fault.redirect and self._is_wanted(fault):
                harmful[fault.file] = f"a new path would not lead it to {fault.library}"
            elif is_new and (_fails(fault) or fault.brought_by):
                for path in self.changes.keys() & {fault.file, *fault.brought_by}:
                    harmful[path] = f"with the new path it {outcome}"
                for preloaded in self.preloads.values() if fault.kind in (*_SYMBOL_KINDS, "shadowed") else ():
                    words = f"with the preload, {self._context.layout.show(fault.file)} {outcome}"
                    harmful.update({each.file: words for each in self._found if each.preload == preloaded.preload})
        return harmful

    def _publish(self) -> None:
        files = self._context.files
        files.planned.clear()
        self._context.planned_preloads = [fault.preload for fault in self.preloads.values()]
        for change in self.changes.values():
            if change.rewrites:
                files.plan_images(change.original, change.images)
        self._publish_links()

    def _publish_links(self) -> None:
        files = self._context.files
        files.plan_links({link: files.real(change.links[link]) or "" for link, change in self.links.items()})

    def _mend_all(self, faults: list[Fault]) -> None:
        by_file: dict[str, list[Fault]] = {}
        for fault in faults:
            if fault.preload and (site := self._context.preload_site):
                self.preloads.setdefault(preload_file(site, fault.preload), fault)
            else:
                by_file.setdefault(fault.file, []).append(fault)
        for path, its_faults in by_file.items():
            try:
                self.changes[path] = self._mended(path, its_faults)
            except RepairError as error:
                self.refusals[path] = str(error)
                self.changes.pop(path, None)
                continue
            if self.changes[path].links:
                self._publish_links()
        for fault in faults if self._absolute else ():
            self._name_copy_absolutely(fault)
        self._publish()

    def _change_for(self, path: str, kind: str) -> FileChange:
        if path in self.changes:
            return self.changes[path]
        if not self._context.is_judged(path):
            raise RepairError(
                "it lies outside the path that was given. If it is an installer's cache that a symlink leads to, "
                "reinstall with copies; otherwise run `fix` on its own folder"
            )
        if not os.access(os.path.dirname(path), os.W_OK):
            raise RepairError("you may not write to its folder")
        original = self._context.files.on_disk(path)
        assert original is not None
        is_developers = any(is_signed_by_developer(path, image) for image in original.images)
        return FileChange(original, original.images, kind, notes=[_LOSES_IDENTITY] if is_developers else [])

    def _mended(self, path: str, faults: list[Fault]) -> FileChange:
        change = self._change_for(path, faults[0].kind)
        change.must_sign |= any(fault.kind == "bad-signature" for fault in faults)
        images = []
        for image in change.images:
            edited = self._edit(change, image, [fault for fault in faults if fault.arch == image.arch])
            images.append(edited.image)
            change.links.update(edited.links)
            change.notes += [edited.note] if edited.note else []
        change.images = tuple(images)
        if change.rewrites and any(image.room < _reserve(change, image) for image in images):
            raise RepairError("its header has no room for a signature. Link it again with -headerpad_max_install_names")
        return change

    def _edit(self, change: FileChange, image: Image, faults: list[Fault]) -> Edited:
        kinds = {fault.kind for fault in faults}
        redirects = list(dict.fromkeys(fault.redirect for fault in faults if fault.redirect))
        lent = (fault.redirect.copy for fault in faults if fault.redirect and fault.kind in _BORROWING_KINDS)
        change.notes += [note for copy in lent if (note := self._note_on_borrowing(change.original.path, copy))]
        for index, redirect in enumerate(redirects):
            redirects[index], links = through_link(self._context, change.original.path, image, redirect)
            change.links.update(links)
        if redirects and self._context.bundle:
            image = self._without_rpaths_into_bundle(image)
        if image.format == "elf":
            image = image._replace(execstack=image.execstack and "execstack" not in kinds)
            return redirect_elf(self._context, image, redirects, absolute=self._absolute)
        if "duplicate-rpath" in kinds:
            image = with_room_updated(image, image._replace(rpaths=tuple(dict.fromkeys(image.rpaths))))
        if not redirects:
            return Edited(image)
        fitter = MachoFitter(self._context, image, redirects, _reserve(change, image))
        return fitter.fit(absolute=self._absolute, may_link=self._context.layout.unpacked_from is None)

    def _without_rpaths_into_bundle(self, image: Image) -> Image:
        """Drop the absolute rpaths into the bundle, through which a moved copy would load from the original."""
        folder = self._context.layout.root
        kept = (
            each for each in image.rpaths if not (os.path.isabs(each) and is_within(os.path.realpath(each), folder))
        )
        edited = image._replace(rpaths=tuple(kept))
        return edited if image.format == "elf" else with_room_updated(image, edited)

    def _note_on_borrowing(self, path: str, copy: str) -> str | None:
        context = self._context
        if not context.is_borrowed(copy, path):
            return None
        donor = context.distributions.owner(copy) or os.path.basename(
            context.layout.package_of(copy) or ""
        ).removesuffix(".libs")
        return (
            f"It borrows native code from {donor}, and may not survive an upgrade or removal of that "
            "package. If an import fails after one, run `fix` again."
        )

    def _name_copy_absolutely(self, fault: Fault) -> None:
        """Give a package's own library its absolute path as its install name too, for what is linked to it later."""
        redirect, layout = fault.redirect, self._context.layout
        copy = self._context.files.binary(redirect.copy) if redirect and fault.file in self.changes else None
        if not (redirect and copy and copy.content == "macho") or copy.path in self.refusals:
            return
        if layout.package_of(copy.path) != layout.package_of(fault.file):
            return
        try:
            change = self._change_for(copy.path, fault.kind)
        except RepairError:
            return
        images = tuple(
            with_room_updated(image, image._replace(name=image.name and redirect.copy)) for image in change.images
        )
        if images != change.images and all(image.room >= _reserve(change, image) for image in images):
            change.images = images
            self.changes[copy.path] = change

    def repairs(self) -> tuple[Repair, ...]:
        show = self._context.layout.show
        repairs = [
            Repair(kind=change.kind, file=show(path), change=_in_words(change), warning=_warning(change))
            for path, change in self.changes.items()
            if change.rewrites
        ]
        for link, change in self.links.items():
            is_borrowed = os.path.dirname(link).endswith(LINK_FOLDER)
            why = (
                "so that the linked name is kept"
                if is_borrowed
                else f"as {show(change.original.path)} has no room for the path"
            )
            words = f"add a symlink to {show(change.links[link])}, {why}"
            warning = None if change.rewrites else _warning(change)
            repairs.append(Repair(kind=change.kind, file=show(link), change=words, warning=warning))
        for path, fault in self.preloads.items():
            words = f"have Python open {show(fault.preload)} at every start"
            repairs.append(Repair(kind=fault.kind, file=show(path), change=words))
        return tuple(sorted(repairs, key=lambda repair: repair.file))


def _reserve(change: FileChange, image: Image) -> int:
    """Return the header bytes to keep free for a signature.

    A file is signed as a whole, which gives each unsigned slice one more load command.
    """
    return SIGNATURE_COMMAND_SIZE if image.signature is None and any(map(needs_signature, change.images)) else 0


def _in_words(change: FileChange) -> str:
    steps = []
    for old, new in zip(change.original.images, change.images, strict=True):
        steps += [f"drop the dead rpath {rpath}" for rpath in old.rpaths if rpath not in new.rpaths]
        steps += [
            f"drop the repeated rpath {rpath}"
            for rpath in new.rpaths
            if old.rpaths.count(rpath) > new.rpaths.count(rpath)
        ]
        steps += [f"add the rpath {rpath}" for rpath in new.rpaths if rpath not in old.rpaths]
        steps += [
            f"link {now.name} instead of {was.name}"
            for was, now in zip(old.needs, new.needs, strict=True)
            if was != now
        ]
        steps += [f"set the install name to {new.name}"] if old.name != new.name else []
        steps += ["clear the executable-stack flag"] if old.execstack != new.execstack else []
    steps += ["sign ad hoc"] if any(map(needs_signature, change.images)) else []
    return "; ".join(dict.fromkeys(steps))


def _warning(change: FileChange) -> str | None:
    return " ".join(dict.fromkeys(change.notes)) or None
