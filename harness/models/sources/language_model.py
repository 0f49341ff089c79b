"""A language model as `generate` sees it: a prompt goes in, and logits come out."""

from collections.abc import Sequence
from pathlib import Path

from harness.config.spec import RunSpec
from harness.contract.decoder import LOGITS, TOKENS
from harness.contract.forms import ModuleOrigin
from harness.contract.job import QUANTISED
from harness.errors import UsageError
from harness.models.data.arrays import UsersData, read_input_arrays
from harness.models.data.items import TEXT, kind_of
from harness.models.model import Model
from harness.models.sources.hub_files import HubFiles, further_files
from harness.models.sources.hub_forms import BESIDE_THE_WEIGHTS
from harness.models.sources.model_environment import ModelEnvironment
from harness.models.sources.module_description import Description, Input, Language, Output
from harness.models.sources.module_source import module_source_of
from harness.models.sources.tokens import Tokens, read_tokens
from harness.system.cache import Announce
from harness.system.users_files import UsersFiles


def run_of_original(run: RunSpec) -> RunSpec:
    """Returns the keys for the model that a GGUF file's model.reference names."""
    reference = run.model.reference
    if isinstance(reference, Path) and reference.suffix.lower() != ".gguf":
        raise UsageError(f"model.reference={reference} is no GGUF file. Give one, or the model's folder or ORG/NAME.")
    where = {"name": "gguf", "path": reference} if isinstance(reference, Path) else {"name": "hub", "id": reference}
    unset = dict.fromkeys(("path", "id", "file", "revision", "reference"))
    return run.replace(model=run.model.replace(**unset | where))


def for_generation(
    name: str,
    run: RunSpec,
    files: UsersFiles,
    origin: ModuleOrigin,
    description: Description,
    environment: ModelEnvironment,
    repositories: Sequence[HubFiles],
    original: Model | None,
    announce: Announce,
) -> tuple[Description, UsersData | None, Tokens]:
    """Returns the description with its prompt's shape, the user's prompts if they are arrays, and the tokens."""
    spec, language, data = run.model, description.language, None
    assert language
    if spec.input and (kind := kind_of(spec.input)) != TEXT:
        if kind:
            raise UsageError(f"model.input holds {kind}s, and {name} takes text. Give a .txt file, or a table.")
        data = read_input_arrays(spec, [TOKENS], files)
    if repositories:
        further_files(spec, repositories[0], BESIDE_THE_WEIGHTS, announce)
    tokens = _tokens_of(original, name, language) or read_tokens(name, run, origin, language, environment, announce)
    length, new = _prompt_length(run, data, tokens), run.workload.with_defaults()["new_tokens"]
    if language.context and length + new > language.context:
        raise UsageError(
            f"{name} has a context of {language.context:,} tokens, and a prompt of {length:,} with {new:,} new ones is "
            "longer. Give a shorter prompt, or lower workload.prompt_tokens or workload.new_tokens."
        )
    logits = Output("float32", [], next(filter(None, (each.varies_by for each in description.outputs.values())), None))
    return description.replace(inputs={TOKENS: Input("int64", [1, length], 0)}, outputs={LOGITS: logits}), data, tokens


def _tokens_of(original: Model | None, name: str, language: Language) -> Tokens | None:
    """Returns the tokens of a GGUF file's original, and refuses one that can't be its original."""
    if not original:
        return None
    source = module_source_of(original)
    if not (theirs := source.description.language) or theirs.vocabulary != language.vocabulary:
        raise UsageError(
            f"model.reference: {original.name} is no language model with the {language.vocabulary:,} tokens of {name}. "
            "Name the model that the file was made from."
        )
    if original.dtype in QUANTISED:
        raise UsageError(
            f"model.reference: {original.name} is quantised itself, so the loss would come out too small. "
            "Name a file of floats, or the hub model."
        )
    return source.tokens


def _prompt_length(run: RunSpec, data: UsersData | None, tokens: Tokens) -> int:
    """Returns the length of the prompt, from the one key that gives it."""
    lengths = {
        "workload.prompt": tokens.prompt and len(tokens.prompt),
        "model.input": data and data.arrays()[TOKENS].shape[-1:] and data.arrays()[TOKENS].shape[-1],
        "workload.prompt_tokens": run.workload.options.get("prompt_tokens"),
    }
    given = {key: length for key, length in lengths.items() if length}
    if len(set(given.values())) > 1 or (tokens.prompt and data):
        first, second = list(given)[:2] if len(given) > 1 else ("workload.prompt", "model.input")
        raise UsageError(f"{first} gives a prompt of {given[first]:,} tokens, and {second} another. Keep one of them.")
    return int(next(iter(given.values()), run.workload.with_defaults()["prompt_tokens"]))
