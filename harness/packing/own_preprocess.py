"""Makes a pack's encoder from the `preprocess` in a module's file."""

import ast
import importlib.util
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.contract.excerpts import bound_name, names_bound, render, statements_for
from harness.contract.forms import MODULE
from harness.contract.items import SOUND
from harness.environments.recipe import Recipe
from harness.models.sources.processors import Processor
from harness.packing.encoding_plan import NoLightEncoderError
from harness.packing.part_sources import PARTS, part_source
from harness.stages import Planned
from harness.system.cache import fill_once
from harness.system.hashing import hash_data, hash_file

_PLACEHOLDER = "preprocess: Callable[[Any], Any] = np.asarray"
# A pack has these only if its framework runs the module itself.
_HEAVY = ("pandas", "scipy", "timm", "torch", "torchaudio", "torchvision", "transformers")


def own_preprocess(
    run: Planned, processor: Processor, distributions: Mapping[str, Sequence[str]], cached: Path
) -> tuple[str, list[Path], list[str]]:
    """Returns the part's source, the files that it reads, and its requirements. Raises NoLightEncoderError.

    `distributions` has the packages that provide each module, and the files are copied next to the folder `cached`.
    """
    file = Path(processor.origin.path)
    source = importlib.util.decode_source(Path(processor.origin.copy or file).read_bytes())
    try:
        statements = statements_for(ast.parse(source), "preprocess")
    except SyntaxError:
        raise NoLightEncoderError(f"{file.name} is written for a newer Python than Rigbench runs in.") from None
    nodes = [node for each in statements for node in ast.walk(each)]
    requirements = _requirements(nodes, file, processor, distributions, runs_modules=MODULE in run.recipe.forms)
    files = _files_named(nodes, file)
    code = render(source, statements, _clashes(statements, run.recipe))
    code = re.sub(r"\b(pathlib\.)?Path\(__file__\)(\.resolve\(\))?\.parent\b", "MODEL", code)
    code = re.sub(r"\b__file__\b", lambda _: f"str(MODEL / {file.name!r})", code)

    def fill(folder: Path) -> None:
        for each in files:
            shutil.copyfile(each, folder / each.name)

    key = hash_data([(each.name, hash_file(each)) for each in files])
    copies = fill_once(cached.with_name(f"{cached.name}-{key[:12]}"), fill) if files else cached
    part = part_source("preprocessing_sounds" if processor.kind == SOUND else "preprocessing")
    part = part.replace("Any, Callable, ", "Any, ").replace(_PLACEHOLDER, code)
    return part, [copies / each.name for each in files], requirements


def _requirements(
    nodes: Sequence[ast.AST],
    file: Path,
    processor: Processor,
    distributions: Mapping[str, Sequence[str]],
    *,
    runs_modules: bool,
) -> list[str]:
    """Pins the packages that the code imports, but for NumPy and PyTorch, which come with the framework."""
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)}
    installed, requirements = processor.environment.install.packages, set()
    for module in sorted({each.partition(".")[0] for each in modules}):
        is_beside = (file.parent / f"{module}.py").exists() or (file.parent / module / "__init__.py").exists()
        names = [canonicalize_name(each) for each in distributions.get(module, ())]
        if is_beside or module not in distributions or not all(each in installed for each in names):
            raise NoLightEncoderError(f"preprocess() needs {module}, whose code is neither in {file.name} nor locked.")
        if module in _HEAVY and not runs_modules:
            raise NoLightEncoderError(f"preprocess() needs {module}, which is too large for this pack, unlike NumPy.")
        requirements |= {f"{each}=={installed[each]}" for each in names if each not in ("numpy", "torch")}
    return sorted(requirements)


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
