"""Decides whether a user's import or program reaches a file that doesn't load."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from fixers.errors import InputError
from fixers.install.context import InstallContext
from fixers.install.import_order import Route
from fixers.install.inventory import has_library_name, is_tagged_extension, module_built, module_name
from fixers.install.layout import SITE_NAMES, is_environment
from fixers.install.sources import stem_of
from fixers.install.uses import When

_A_TEST = re.compile(r"(^|/)(tests?/|_?test_[^/]*$|[^/]*([a-z]Test|_tests?)(\.[^/]*)?$)")
_MOST_IMPORTERS = 6


class OptionalReason(NamedTuple):
    """The reason why a file's failure is only a warning."""

    words: str
    is_reached: bool  # some code does try to load the file


_ONLY_TRIED = OptionalReason("Its package loads it only as an attempt, or when one feature is used.", True)
_UNNAMED = OptionalReason("No source of its package names it, so it is not known whether an import loads it.", True)
_UNREACHED = OptionalReason("Nothing links, imports or names it, so it is taken for a plug-in or a leftover.", False)


class Reachability:
    """Tells which files are reached by anything that a user might import or start."""

    def __init__(self, context: InstallContext) -> None:
        self._context, self._layout = context, context.layout
        # Whether importing a source that names a library works without opening it. That takes a simulation.
        self.does_without: Callable[[str, str], bool] = lambda source, library: False
        # Whether a source's conditions rule out its import of a module. That takes one too.
        self.never_imports: Callable[[str, str], bool] = lambda source, module: False
        self._reasons: dict[str, OptionalReason | None] = {}
        self._needed: dict[str, bool] = {}

    def why_optional(self, entry: str) -> OptionalReason | None:
        """Return why the file's failure is only a warning, or None if an import or a program fails without it."""
        if entry not in self._reasons:
            self._reasons[entry] = self._find_reason(entry)
        return self._reasons[entry]

    def is_worth_a_warning(self, entry: str) -> bool:
        return True

    def _find_reason(self, path: str) -> OptionalReason | None:
        if path in (self._layout.target, self._context.python and self._context.python.path):
            return None
        if self._is_program(path):
            return self._why_program_is_optional(path)
        if self._is_module(path) or path.endswith(".py"):
            return None if self._is_imported(path) else _ONLY_TRIED
        if self._stands_for_itself(path) or self.is_opened(path):
            return None
        if any(self._openers(path)):
            return _ONLY_TRIED
        return _UNREACHED if self._has_a_host(path) else _UNNAMED

    def _has_a_host(self, library: str) -> bool:
        """Tell whether something other than its package's sources may load a library.

        A package that has code and no module must get at its libraries somehow.
        """
        sources = self._context.sources
        has_code = any(sources.code_of(source).strip() for source in sources.around(library))
        return not has_code or self._layout.package_of(library) in sources.packages_with_extensions

    def _is_program(self, path: str) -> bool:
        binary = self._context.files.binary(path)
        return not has_library_name(path) and bool(binary and any(image.is_program for image in binary.images))

    def _is_module(self, path: str) -> bool:
        """Tell whether a file is an extension module.

        With no source to go by, and for a damaged file, the name has to do.
        """
        if not module_name(path) or self._context.is_module(path):
            return self._context.is_module(path) or module_built(path) is not None
        binary = self._context.files.binary(path)
        if not (binary and binary.images):
            return True
        is_on_the_path = self._layout.package_of(path) or os.path.basename(os.path.dirname(path)) in SITE_NAMES
        return bool(is_on_the_path) and not self._context.sources.around(path)

    def _inner(self, path: str) -> str:
        return os.path.relpath(path, self._layout.site_of(path))

    def _why_program_is_optional(self, path: str) -> OptionalReason | None:
        if not self._layout.package_of(path) or self._is_a_plain_folder(path):
            return None
        is_offered = os.path.basename(os.path.dirname(path)) == "bin" or any(self._openers(path))
        return None if is_offered and not _A_TEST.search(self._inner(path)) else _UNREACHED

    def _is_a_plain_folder(self, path: str) -> bool:
        """Tell whether the file lies in a folder that holds no Python install.

        With no Python about, the files themselves are what the user asks after.
        """
        context = self._context
        if context.bundle and context.bundle.is_loose(path):
            return not os.path.isfile(f"{self._layout.package_of(path)}/__init__.py")
        is_installed = context.python or is_environment(self._layout.home) or context.whole_inventory.metadata
        return not is_installed and not context.sources.around(path)

    def _stands_for_itself(self, library: str) -> bool:
        """Tell whether a library matters though nothing opens it.

        A wheel that has no module is there for its libraries.
        """
        is_only_libraries = self._layout.unpacked_from and not self._context.sources.packages_with_extensions
        return bool(is_only_libraries) or self._is_a_plain_folder(library)

    def _may_open(self, path: str) -> list[str]:
        """List the sources that seem to name a library or a program."""
        sources, around = self._context.sources, self._sources_around(path)
        if has_library_name(path) and not any(map(sources.opens_libraries, around)):
            return []
        return [
            each for each in sources.naming(stem_of(path).removeprefix("lib"), around) if sources.may_name(each, path)
        ]

    def _openers(self, path: str) -> Iterator[tuple[str, When]]:
        """Yield the sources that do name a library or a program, each with the moment at which it does."""
        sources, is_named = self._context.sources, False
        for source in self._may_open(path):
            if when := sources.when_named(source, path):
                is_named = True
                yield source, when
        if not is_named and sources.is_only_library(path):
            yield from (
                (source, When.PERHAPS) for source in self._sources_around(path) if sources.opens_libraries(source)
            )

    def _sources_around(self, path: str) -> list[str]:
        return self._context.sources.around(path)

    def is_opened(self, library: str) -> bool:
        """Tell whether an import opens it by its path. A package without modules has its core in a library."""
        if module_built(library) or self._context.has_init(library):
            return False
        has_modules = self._layout.package_of(library) in self._context.sources.packages_with_extensions
        least = When.PERHAPS if has_modules else When.LATER
        openers = (source for source, when in self._openers(library) if when >= least and self._is_imported(source))
        return any(not self._is_spared_by(source, library) for source in openers)

    def _is_spared_by(self, source: str, library: str) -> bool:
        """Tell whether the source and those that import it name the library without opening it."""
        users = self._importers(source)[:_MOST_IMPORTERS]
        top = self._context.sources.initialisers(source)[:1]
        return all(self.does_without(each, library) for each in dict.fromkeys([source, *top, *users]))

    def _is_imported(self, file: str) -> bool:
        """Tell whether a chain of imports that nothing guards leads to `file` from something that a user imports."""
        if file in self._needed:
            return self._needed[file]
        stack, seen = [file], {file}
        is_needed = self._is_imported_by_users(file)
        while stack and not is_needed:
            current = stack.pop()
            for user in self._importers(current):
                if user not in seen and self._needed.get(user, True) and self._depends_on(user, current):
                    seen.add(user)
                    stack.append(user)
                    if is_needed := user in self._needed or self._is_imported_by_users(user):
                        break
        self._needed.update(dict.fromkeys([file] if is_needed else seen, is_needed))
        return is_needed

    def _importers(self, file: str) -> list[str]:
        return self._context.sources.users_of(file)

    def _depends_on(self, user: str, file: str) -> bool:
        when = self._context.sources.when_imported(user, file)
        # Inside a package, a condition usually chooses how to import. Between packages, it chooses whether to.
        is_own = self._layout.package_of(user) == self._layout.package_of(file) or not self._layout.package_of(file)
        if when == When.PERHAPS and is_own:
            return not (module_name(file) and self.never_imports(user, file))
        return when == When.AT_ONCE

    def _is_imported_by_users(self, file: str) -> bool:
        """Tell whether users import a file directly. They do, unless its package only tries it or keeps it private."""
        sources, inner = self._context.sources, self._inner(file)
        parts = [*inner.split("/")[:-1], stem_of(file)]
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        is_public = not any(part.startswith("_") for part in parts)
        if (len(parts) == 1 and is_public) or (not self._layout.package_of(file) and len(parts) > 1):
            return True
        if _A_TEST.search(inner) and sources.around(file):
            return False
        users = self._importers(file)
        if is_public:
            guarding = (user for user in users if re.search(r"\btry:|suppress\(", sources.code_of(user)))
            return not any(sources.when_imported(user, file) == When.ATTEMPT for user in guarding)
        return not users and not self._has_a_computed_name(file) and not self._is_left_to_compiled_code(file)

    def _is_left_to_compiled_code(self, module: str) -> bool:
        """Tell whether a module can only be imported by another extension module of its package."""
        package, sources = self._layout.package_of(module), self._context.sources
        if (
            module.endswith(".py")
            or not package
            or not any(sources.code_of(source).strip() for source in sources.around(module))
        ):
            return False
        natives = self._context.whole_inventory.natives
        return any(
            each != module and module_name(each) and self._layout.package_of(each) == package for each in natives
        )

    def _has_a_computed_name(self, file: str) -> bool:
        """Tell whether a file is one of several builds, as in `f"_codec{version}"`, of which its package takes one."""
        start = stem_of(file).rstrip("0123456789")
        pattern = re.compile(rf"{re.escape(start)}(\{{|%[sd]|[\"'] *\+)")
        sources = self._context.sources
        return any(pattern.search(sources.code_of(source)) for source in sources.naming(start, sources.around(file)))


class ImportReachability(Reachability):
    """Tells which files are reached by the imports that the user has named."""

    def __init__(self, context: InstallContext, modules: tuple[str, ...]) -> None:
        super().__init__(context)
        self._module = ", ".join(modules)
        self.starts: list[str] = []
        for module in modules:
            starts = context.sources.files_imported_as(module)
            if starts is None and not (context.base_prefix and module.partition(".")[0] in sys.stdlib_module_names):
                raise InputError(
                    f"There is no module {module} in {context.layout.home}. Give the name as `import` takes it, and "
                    "the environment that it is installed in."
                )
            self.starts += starts or []
        self.route: Route = context.import_order.on_running(*self.starts)

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        """Every file that the import may run, and what leads to each. A function is followed within its package."""
        users: dict[str, list[str]] = {start: [] for start in self.starts}
        waiting, package_of = list(users), self._layout.package_of
        for source in waiting:
            for file, is_on_import, _ in self._context.sources.steps_of(source):
                if is_on_import or package_of(file) == package_of(source):
                    waiting += [] if file in users else [file]
                    users.setdefault(file, []).append(source)
        return users

    @cached_property
    def entries(self) -> set[str]:
        """The native files that the import may load."""
        inventory = self._context.inventory
        tops = {self._layout.package_of(file) or file for file in self._users}
        owners = {owner for start in self.starts for owner in self._context.distributions.owners(start)}
        tops.update(top for owner in owners for top in owner.tops)
        libraries = (path for path in (*inventory.natives, *inventory.links) if has_library_name(path))
        near = (path for path in libraries if self._layout.package_of(path) in tops and not is_tagged_extension(path))
        named = (path for path in near if self._may_open(path) or self._context.sources.is_only_library(path))
        return {*(file for file in self._users if not file.endswith(".py")), *named}

    def is_worth_a_warning(self, entry: str) -> bool:
        """Tell whether the import runs or loads the file, if only as an attempt."""
        if entry not in self.route.natives and entry not in self.route.sources:
            return False
        return self._is_imported(entry) or any(map(self._is_imported, self._importers(entry)))

    def _find_reason(self, path: str) -> OptionalReason | None:
        if self._is_program(path):
            return None  # Only Python itself is started.
        is_needed = (path in self._users and self._is_imported(path)) or (
            has_library_name(path) and self.is_opened(path)
        )
        return None if is_needed else OptionalReason(f"`import {self._module}` can do without it.", True)

    def _sources_around(self, path: str) -> list[str]:
        return [source for source in super()._sources_around(path) if source in self._users]

    def _importers(self, file: str) -> list[str]:
        return list(dict.fromkeys(self._users.get(file, ())))

    def _is_imported_by_users(self, file: str) -> bool:
        return file in self.starts
