"""Defines the schema of recipe.yaml, and finds and reads recipes."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harness.config import values
from harness.config.schema import Option, Schema, build, key, nested
from harness.config.spec import METHODS
from harness.config.workloads import declared_workloads
from harness.config.yaml_files import read_mapping
from harness.contract.forms import GGUF, GRAPH, HUB, MODULE, ONNX
from harness.contract.job import QUANTISED
from harness.environments.targets import TARGET_NAMES, release_of
from harness.errors import UsageError, suggest
from harness.records.older_formats import without_retired_keys
from harness.system.hashing import hash_data
from harness.system.locations import RECIPES, recipe_places

_texts = values.list_of(values.text)
_patterns = values.list_of(values.pattern)
_targets = values.list_of(values.one_of(*TARGET_NAMES))
_languages = values.list_of(values.one_of("c", "c++", "cuda"))


def _minor_version(value: Any) -> str:
    if not re.fullmatch(r"\d+\.\d+", str(value)):
        raise ValueError("Give two numbers, such as 3.10.")
    return str(value)


def _code_line(value: Any) -> tuple[str, ...]:
    if not (conditions_and_line := _texts(value)):
        raise ValueError("Give a line of code, or a list of conditions that ends in one.")
    return conditions_and_line


class Release(Schema):
    """One version of a framework that has locks."""

    version: str = key(values.version, "the framework's full version")
    python: str = key(_minor_version, "the Python that it runs in, such as 3.10")
    targets: tuple[str, ...] = key(_targets, "the platforms that it exists for")
    wheels: tuple[str, ...] = key(_texts, "further requirements for this release", ())
    conda: tuple[str, ...] = key(_texts, "further conda packages for this release", ())
    macos: str = key(_minor_version, "the oldest macOS that its packages must suit", "11.0")
    glibc: str = key(_minor_version, "the oldest glibc that its packages must suit", "2.28")
    sha256: str | None = key(values.name, "the hash of its sdist, where the recipe builds that", None)


class Variant(Schema):
    """Another build of a framework, which some devices need."""

    devices: tuple[str, ...] = key(_texts, "the devices that need it")
    targets: tuple[str, ...] = key(_targets, "the platforms that need it")
    wheels: tuple[str, ...] | None = key(_texts, "in place of the recipe's wheels", None)
    conda: tuple[str, ...] | None = key(_texts, "in place of the recipe's and the release's conda packages", None)
    compilers: tuple[str, ...] = key(_languages, "further compilers for its build", ())


class Method(Schema):
    """One way in which a framework quantises a model."""

    dtypes: tuple[str, ...] = key(values.list_of(values.one_of(*QUANTISED)), "the dtypes that it gives", ("int8",))
    for_generation: bool = key(values.boolean, "whether it is the default of workload=generate", False)
    packages: tuple[str, ...] = key(_texts, "requirements that only the runs with this method get", ())
    since: str | None = key(values.version, "the framework's first version that has it", None)

    def is_in(self, version: str | None) -> bool:
        """Tells whether this version of the framework has it. One that is unknown is taken to."""
        return not (self.since and () < release_of(version or "") < release_of(self.since))


def _methods(value: Any) -> dict[str, Method]:
    """Reads methods with their settings, or a list of their names."""
    tree = value if isinstance(value, dict) else dict.fromkeys(_texts(value))
    return {values.one_of(*METHODS)(name): nested(Method)(settings or {}) for name, settings in tree.items()}


class Supports(Schema):
    """The devices, dtypes and workloads that a framework runs."""

    devices: dict[str, tuple[str, ...]] = key(values.mapping_of(_texts), "each one's dtypes", {"cpu": ("float32",)})
    workloads: tuple[str, ...] = key(_texts, "the workloads that really run", ("forward", "max_batch", "script"))
    kernels: tuple[str, ...] = key(_texts, "the CPU's convolution kernels, which `algo` can name", ())
    modules: bool = key(values.boolean, "whether it runs a PyTorch module itself, and not its export", False)
    narrow_sums: tuple[str, ...] = key(_texts, "the small dtypes in which it also adds up its products", ())
    mixed: bool = key(values.boolean, "whether it can do dtype.mixed", False)
    methods: dict[str, Method] = key(_methods, "the values of dtype.method by which its adapter quantises", {})
    why_not: dict[str, str] = key(values.mapping_of(values.text), "a reason for each choice that is left out", {})


class Build(Schema):
    """The tools and steps that make a wheel from a framework's source."""

    sdist: str | None = key(values.name, "the package on the Python index whose sdists are the releases", None)
    compilers: tuple[str, ...] = key(_languages, "this machine's, with which the steps build for its own CPU", ())
    files: str | None = key(values.text, "a folder in the recipe's that the steps use", None)
    tools: tuple[str, ...] = key(_texts, "conda-forge's packages for the build", ())
    wheels: tuple[str, ...] = key(_texts, "Python packages for the build, its backend among them", ())
    variables: dict[str, str] = key(values.variables, "for the steps", {})
    steps: tuple[tuple[str, ...], ...] = key(values.list_of(values.command), "commands, run in the source's folder", ())
    makes: tuple[str, ...] = key(_texts, "where the steps leave a wheel, such as build/dist/*.whl", ())


class Suite(Schema):
    """A framework's test suite."""

    pytest: tuple[str, ...] = key(values.command, "pytest's arguments")
    wheels: tuple[str, ...] = key(_texts, "pytest, and what else the tests need", ("pytest",))
    known_failures: tuple[str, ...] = key(_texts, "tests that may fail", ())
    timeout: float = key(values.duration, "for the whole suite", 3600.0)


class Verify(Schema):
    """The checks that prove a build."""

    quick: str | None = key(values.text, "Python code that proves a build; default: the import", None)
    suite: Suite | None = key(nested(Suite), "for verify=full", None)
    source_suite: Suite | None = key(nested(Suite), "in its place, in the source's folder, after a source build", None)


class OutOfMemoryTexts(Schema):
    """The patterns of a framework's errors when memory runs out."""

    on_host: tuple[str, ...] = key(_patterns, "what it says when the host's memory runs out", ())
    on_device: tuple[str, ...] = key(_patterns, "when the device's does", ())
    on_either: tuple[str, ...] = key(_patterns, "when that of the run's device does, whichever that is", ())
    under_a_limit: tuple[str, ...] = key(_patterns, "what means the same only under limits.memory", ())
    operator: tuple[str, ...] = key(_patterns, "with a group that catches the operator's name", ())
    shapes: tuple[str, ...] = key(_patterns, "with a group that catches a list of its inputs' shapes", ())


class Recipe(Schema):
    """All that is known of one framework, as its recipe.yaml says it."""

    name: str = key(values.name, "the recipe's name; default: its folder's")
    folder: Path = key(values.path, "where it lies")
    title: str = key(values.text, "the framework's name in sentences")
    package: tuple[str, ...] = key(_texts, "the package whose version is the framework's, by any of its names")
    module: str = key(values.name, "the module whose import proves a build")
    adapter: str | None = key(values.text, "a file in the recipe's folder, or a built-in adapter's name", None)
    aliases: tuple[str, ...] = key(_texts, "the framework's other names", ())
    takes: str = key(values.one_of(GRAPH, ONNX, HUB, GGUF), "the form in which its adapter gets a model", GRAPH)
    gguf_converter: str | None = key(values.text, "its convert_hf_to_gguf.py, from the folder of its packages", None)
    options: dict[str, Option] = key(values.mapping_of(nested(Option)), "what framework.options.NAME can set", {})
    code: tuple[tuple[str, ...], ...] = key(
        values.list_of(_code_line), "a setup's lines, for `tune` and for a pack", ()
    )
    cannot_pack: tuple[tuple[str, ...], ...] = key(
        values.list_of(_code_line), "conditions like those of `code`, each with why no pack holds such a setup", ()
    )
    out_of_memory: OutOfMemoryTexts = key(nested(OutOfMemoryTexts), "its words for that", OutOfMemoryTexts())
    # Users' recipes that name a built-in adapter have its first release's hash in their points' ids.
    adapter_identity: str | None = key(values.text, "what stands for the adapter's content in an id", None)
    converts: bool = key(values.boolean, "whether the adapter first converts the network to a file", False)
    converts_for_generation: bool = key(values.boolean, "whether it does so for workload=generate alone", False)
    genai_graphs_since: str | None = key(values.version, "its first version for onnxruntime-genai's graphs", None)
    wheels: tuple[str, ...] = key(_texts, "requirements from the Python index; {version} is filled in", ())
    conda: tuple[str, ...] = key(_texts, "packages from conda-forge; {version} is filled in", ())
    leaves_out: tuple[str, ...] = key(_texts, "packages that the wheels ask for, and that are not to be installed", ())
    packs_without: tuple[str, ...] = key(_texts, "wheels, or folders among the packages, that only building needs", ())
    linked_packages: tuple[str, ...] = key(_texts, "those that must come from conda-forge when the framework does", ())
    build_constraints: tuple[str, ...] = key(_texts, "pins for the tools that build an sdist", ())
    releases: tuple[Release, ...] = key(values.list_of(nested(Release)), "the locked versions, default first")
    variants: dict[str, Variant] = key(values.mapping_of(nested(Variant)), "other builds, for some devices", {})
    variables: dict[str, str] = key(values.variables, "for the worker; {prefix} and {cache} are filled in", {})
    merged_variables: dict[str, str] = key(values.variables, "variables that hold lists, with their separator", {})
    steered_by: tuple[str, ...] = key(_texts, "how the names of the variables that it reads begin", ())
    allow_fixes: tuple[str, ...] = key(_texts, "opt-in repairs to make, such as execstack", ())
    source: str | None = key(values.text, "a default for framework.source, from the recipe's folder", None)
    build: Build = key(nested(Build), "how a source becomes a wheel", Build())
    verify: Verify = key(nested(Verify), "how a build is proved", Verify())
    supports: Supports = key(nested(Supports), "what runs", Supports())

    @property
    def is_shipped(self) -> bool:
        return self.folder.parent == RECIPES

    @property
    def own_adapter(self) -> Path | None:
        """The adapter's file, or None if it is one that we ship."""
        return None if self.is_shipped or self._adapter_owner else self.adapter_file

    def content_sha256(self, hash_of: Callable[[Path], str]) -> str:
        """Returns the hash of the recipe's file and its adapter, which is part of a point's id."""
        adapter = (
            hash_of(self.adapter_file) if not self._adapter_owner else self.adapter_identity or self._adapter_owner
        )
        return hash_data([hash_of(self.folder / "recipe.yaml"), adapter])

    @property
    def forms(self) -> tuple[str, ...]:
        """The forms in which its adapter takes a model."""
        return (MODULE, self.takes) if self.supports.modules else (self.takes,)

    @property
    def workloads(self) -> list[str]:
        listed = self.supports.workloads
        return [*listed, *(name for name, each in declared_workloads().items() if each.runs_with in listed)]

    def option(self, name: str) -> Option | None:
        """Returns the option of this name, or None. One declared as `session.*` stands for all that begin so."""
        return self.options.get(name) or self.options.get(f"{name.partition('.')[0]}.*")

    def read_options(self, written: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the values of the written options that it has, but for those at their default."""
        keys = {name: option.as_key() for name in written if (option := self.option(name))}
        read = {name: each.value_of(f"framework.options.{name}", written[name]) for name, each in keys.items()}
        return {name: value for name, value in read.items() if value != keys[name].default}

    @property
    def choice_keys(self) -> list[str]:
        """The keys of the options whose values come from a list, and so are no free text."""
        return [f"framework.options.{name}" for name, option in self.options.items() if option.choices]

    @property
    def dtype_options(self) -> dict[str, Option]:
        """The options that choose how the framework quantises, and so decide the dtype."""
        return {name: option for name, option in self.options.items() if option.dtypes}

    @property
    def option_defaults(self) -> dict[str, Any]:
        return {name: option.as_key().default for name, option in self.options.items() if not name.endswith("*")}

    @property
    def quick_check(self) -> str:
        return self.verify.quick or f"import {self.module}"

    def runs_genai_graphs(self, version: str | None) -> bool:
        """Tells whether this version runs the graphs of onnxruntime-genai's builder. An unknown one is taken to."""
        return bool(self.genai_graphs_since) and Method(since=self.genai_graphs_since).is_in(version)

    def version_among(self, packages: Mapping[str, str]) -> str | None:
        """Returns the framework's version among these packages' versions, or None."""
        from packaging.utils import canonicalize_name

        versions = {canonicalize_name(name): version for name, version in packages.items()}
        return next(filter(None, (versions.get(canonicalize_name(name)) for name in self.package)), None)

    @property
    def _adapter_owner(self) -> str | None:
        """The shipped recipe whose adapter this one uses."""
        return self.adapter if self.adapter and not self.adapter.endswith(".py") else None

    @property
    def shipped_adapter(self) -> str | None:
        """The name of the shipped recipe whose adapter runs it, if one does."""
        return self.name if self.is_shipped else self._adapter_owner

    @property
    def adapter_file(self) -> Path:
        return (
            RECIPES / self._adapter_owner / "adapter.py"
            if self._adapter_owner
            else self.folder / (self.adapter or "adapter.py")
        )


def find_recipe(name: str, config_folders: tuple[Path, ...] = ()) -> Recipe:
    """Finds a recipe by its folder, or by name: in recipes/ in or beside a config folder, then among ours."""
    folders = [*recipe_places(config_folders), RECIPES]
    candidates = [values.path(name)] if "/" in name else [each / name for each in folders]
    for folder in candidates:
        if (folder / "recipe.yaml").is_file():
            return _read(folder)
    known = [file.parent.name for each in folders for file in each.glob("*/recipe.yaml")]
    raise UsageError(f"There is no recipe '{name}': {candidates[0] / 'recipe.yaml'} is missing. {suggest(name, known)}")


@functools.cache
def shipped_recipes() -> list[Recipe]:
    """Returns the recipes that come with Rigbench."""
    return [find_recipe(file.parent.name) for file in sorted(RECIPES.glob("*/recipe.yaml"))]


def _read(folder: Path) -> Recipe:
    file = folder / "recipe.yaml"
    tree = without_retired_keys(read_mapping(file))
    tree = {key: value for key, value in tree.items() if value is not None}
    name = tree.get("name", folder.name)
    try:
        recipe = build(Recipe, {"name": name, "title": name, "package": name, "module": name, **tree, "folder": folder})
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    if recipe.source:
        try:
            is_path = not re.match(r"[\w.+-]+(://|@[\w.-]+:)", recipe.source)
            source = values.source(folder / Path(recipe.source).expanduser() if is_path else recipe.source)
        except ValueError as error:
            raise UsageError(f"{file}: source={recipe.source} is not valid. {error}") from None
        recipe = dataclasses.replace(recipe, source=source)
    if not recipe.releases:
        raise UsageError(f"{file}: releases is empty. List a version with its python and targets.")
    if recipe.supports.methods and recipe.takes != ONNX and not recipe._adapter_owner:
        raise UsageError(f"{file}: supports.methods quantise an ONNX file. Add `takes: onnx`, or take them out.")
    if not recipe.adapter_file.is_file():
        raise UsageError(f"{file}: the adapter {recipe.adapter_file} is missing. Write it, or correct 'adapter'.")
    if recipe.build.files and not (folder / recipe.build.files).is_dir():
        raise UsageError(f"{file}: the folder {folder / recipe.build.files} is missing. Correct 'build.files'.")
    for name, option in recipe.options.items():
        try:
            option.as_key()
        except ValueError as error:
            raise UsageError(f"{file}: the default of the option {name} is not valid. {error}") from None
    return _with_what_the_adapter_needs(recipe, find_recipe(recipe._adapter_owner)) if recipe._adapter_owner else recipe


def _with_what_the_adapter_needs(recipe: Recipe, owner: Recipe) -> Recipe:
    return dataclasses.replace(
        recipe,
        takes=owner.takes,
        gguf_converter=recipe.gguf_converter or owner.gguf_converter,
        converts=owner.converts,
        converts_for_generation=owner.converts_for_generation,
        genai_graphs_since=recipe.genai_graphs_since or owner.genai_graphs_since,
        options=owner.options | recipe.options,
        code=recipe.code or owner.code,
        cannot_pack=recipe.cannot_pack or owner.cannot_pack,
        packs_without=recipe.packs_without or owner.packs_without,
        adapter_identity=owner.adapter_identity,
        supports=dataclasses.replace(
            recipe.supports,
            narrow_sums=owner.supports.narrow_sums,
            modules=owner.supports.modules,
            methods=recipe.supports.methods or owner.supports.methods,
        ),
    )
