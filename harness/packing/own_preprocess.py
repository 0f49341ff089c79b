"""Makes a pack's encoder from the `preprocess` in a module's file."""

import ast
import importlib.util
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.contract.excerpts import bound_name, names_bound, render, statements_for
from harness.contract.forms import MODULE
from harness.contract.items import IMAGE, SOUND
from harness.environments.recipe import Recipe
from harness.frozen import Frozen
from harness.packing.encoding_plan import EncodingPlan, NoLightEncoderError
from harness.packing.part_sources import PARTS, part_source

_PLACEHOLDER = "preprocess: Callable[[Any], Any] = np.asarray"
# A pack has these only if its framework runs the module itself.
_HEAVY = ("pandas", "scipy", "timm", "torch", "torchaudio", "torchvision", "transformers")


class OwnPreprocess(Frozen):
    """The part that holds a module's `preprocess`."""

    source: str
    # The user's files that it reads, and the top-level modules that it imports.
    files: list[Path]
    modules: list[str]


def cut_preprocess(plan: EncodingPlan, recipe: Recipe) -> OwnPreprocess:
    """Cuts `preprocess` out of a module's file, for a pack of this framework. Raises NoLightEncoderError."""
    assert plan.processor
    file, copy = Path(plan.processor.origin.path), plan.processor.origin.copy
    source = importlib.util.decode_source(Path(copy or file).read_bytes())
    try:
        statements = statements_for(ast.parse(source), "preprocess")
    except SyntaxError:
        raise NoLightEncoderError(f"{file.name} is written for a newer Python than Rigbench runs in.") from None
    nodes = [node for each in statements for node in ast.walk(each)]
    modules, files = _modules_imported(nodes, file, recipe), _files_named(nodes, file)
    code = render(source, statements, _clashes(statements, recipe))
    code = re.sub(r"\b(pathlib\.)?Path\(__file__\)(\.resolve\(\))?\.parent\b", "MODEL", code)
    code = re.sub(r"\b__file__\b", lambda _: f"str(MODEL / {file.name!r})", code)
    part = part_source("preprocessing_sounds" if plan.kind == SOUND else "preprocessing", on_images=plan.kind == IMAGE)
    return OwnPreprocess(part.replace("Any, Callable, ", "Any, ").replace(_PLACEHOLDER, code), files, modules)


def pin_imports(
    own: OwnPreprocess, distributions: Mapping[str, Sequence[str]], installed: Mapping[str, str]
) -> set[str]:
    """Pins the packages that provide the code's modules, but for NumPy and PyTorch, which come with the framework."""
    pins = set()
    for module in own.modules:
        # An optional import may be absent. One that is needed has failed on the samples.
        for name in set(map(canonicalize_name, distributions.get(module, ()))) - {"numpy", "torch"}:
            if name not in installed:
                raise NoLightEncoderError(f"preprocess() needs {module}, which is in no lock.")
            pins.add(f"{name}=={installed[name]}")
    return pins


def _modules_imported(nodes: Sequence[ast.AST], file: Path, recipe: Recipe) -> list[str]:
    """Returns the top-level modules that the code imports, and refuses any that a pack wouldn't have."""
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module}
    modules = sorted({each.partition(".")[0] for each in names})
    for module in modules:
        if (file.parent / f"{module}.py").exists() or any(file.parent.glob(f"{module}/*.py")):
            raise NoLightEncoderError(f"preprocess() needs {module}, and a pack takes only the code in {file.name}.")
        if module in _HEAVY and MODULE not in recipe.forms:
            raise NoLightEncoderError(f"preprocess() needs {module}, which this pack leaves out for its size.")
    return modules


def _files_named(nodes: Sequence[ast.AST], file: Path) -> list[Path]:
    """Returns the files beside the module's that the code names, and refuses any that a pack wouldn't find."""
    starts_there = any(isinstance(node, ast.Name) and node.id == "__file__" for node in nodes)
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    files = []
    for text in sorted(each for each in texts if re.search(r"\w", each)):
        # Unlike pathlib's, these functions take any text for a name.
        is_beside = starts_there and os.path.exists(file.parent / text)  # noqa: PTH110
        if is_beside and "/" not in text and (file.parent / text).is_file():
            files.append(file.parent / text)
        elif is_beside or os.path.isfile(text):  # noqa: PTH113
            raise NoLightEncoderError(
                f"preprocess() reads {Path(text).name}, and a pack takes only the files that lie beside {file.name} "
                "and are found by Path(__file__).parent."
            )
    return files


def _meanings(statements: Iterable[ast.stmt]) -> set[tuple[str, str]]:
    """Returns each name that the statements bind, with what it imports, or with nothing if it is no import."""
    found = set()
    for each in statements:
        if isinstance(each, ast.Import):
            found |= {(bound_name(alias), alias.name if alias.asname else bound_name(alias)) for alias in each.names}
        elif isinstance(each, ast.ImportFrom):
            module = str(each.module).replace("collections.abc", "typing")
            found |= {(bound_name(alias), f"{module}.{alias.name}") for alias in each.names}
        else:
            found |= {(name, "") for name in names_bound(each)}
    return found


def _clashes(statements: Sequence[ast.stmt], recipe: Recipe) -> set[str]:
    """Returns the user's names that a part or the recipe's code, in the same file, may give another meaning."""
    taken = _meanings(each for part in PARTS.glob("*.py") for each in ast.parse(part.read_bytes()).body)
    # A recipe's lines are templates, and no Python yet.
    defined = re.findall(r"(?m)^(?:(?:def|class) (\w+)|([\w, ]+) =)", "\n".join(each[-1] for each in recipe.code))
    taken |= {(name, "") for each in defined for name in re.findall(r"\w+", " ".join(each))}
    return {
        name
        for name, meaning in _meanings(statements)
        if name != "preprocess" and any(name == other and not (meaning and meaning == its) for other, its in taken)
    }
