"""`python -m harness list`: what exists, and what is supported where."""

from collections.abc import Callable

from harness.cli.tables import print_table
from harness.config.arguments import build_parser, config_folders
from harness.config.composer import GROUPS, Composer
from harness.config.flags import Parser
from harness.config.schema import build
from harness.config.spec import KEYS, FrameworkSpec, ModelSpec
from harness.config.workloads import declared_metrics, declared_workloads
from harness.environments.recipe import Recipe, find_recipe
from harness.errors import UsageError, suggest
from harness.models.model import Model
from harness.models.sources.described import describe_layers
from harness.plan.devices import found_devices
from harness.system.text import one_line


def recipes_by_framework(composer: Composer) -> dict[str, Recipe]:
    """Returns the recipe of each choice of `framework`."""
    specs = {
        name: build(FrameworkSpec, composer.tree({"framework": name})["framework"], "framework.")
        for name in composer.options("framework")
    }
    return {name: find_recipe(spec.recipe or spec.name, composer.folders) for name, spec in specs.items()}


def main(arguments: list[str]) -> int:
    """Prints the topic that the arguments name, or the usual ones."""
    parser = Parser(prog="rigbench list", description="Show what exists, and what is supported where.")
    parser.add_argument("topic", nargs="?", metavar="TOPIC", help=f"{', '.join(TOPICS)}; default: the first seven")
    parser.add_argument("--config-dir", "-cd", action="append", default=[], metavar="DIR", help="your own configs too")
    flags = parser.parse_args(arguments)
    composer = Composer(config_folders(flags.config_dir))
    for index, topic in enumerate([_topic(flags.topic)] if flags.topic else _WITHOUT_A_TOPIC):
        if index:
            print()
        TOPICS[topic](composer)
    return 0


def _topic(written: str) -> str:
    for topic in (written.lower(), f"{written.lower()}s"):
        if topic in TOPICS:
            return topic
    raise UsageError(one_line(f"There is no topic '{written}'. {suggest(written, TOPICS)}"))


def _print_releases(composer: Composer) -> None:
    rows = [
        [name, release.version, release.python, ", ".join(release.targets)]
        for name, recipe in recipes_by_framework(composer).items()
        for release in recipe.releases
    ]
    print_table(["framework", "version", "python", "locked for"], rows)


def _print_support(composer: Composer) -> None:
    rows = [
        [name, device, " ".join(dtypes), " ".join(each.workloads)]
        for name, each in recipes_by_framework(composer).items()
        for device, dtypes in each.supports.devices.items()
    ]
    print_table(["framework", "device", "dtype", "workload"], rows)


def _print_kernels(composer: Composer) -> None:
    rows = [[name, " ".join(each.supports.kernels)] for name, each in recipes_by_framework(composer).items()]
    print_table(["framework", "CPU kernels, for algo"], rows)


def _print_devices(_composer: Composer) -> None:
    rows = [[kind, ", ".join(names) or "none"] for kind, names in found_devices().items()]
    print_table(["device", "on this machine"], rows)


def _print_options(composer: Composer) -> None:
    rows = [
        [name, option, " ".join(each.choices) or each.type, str(each.default).lower(), each.meaning]
        for name, recipe in recipes_by_framework(composer).items()
        for option, each in recipe.options.items()
    ]
    print_table(["framework", "framework.options", "values", "default", "meaning"], rows)


def _print_models(composer: Composer) -> None:
    rows = []
    for name in composer.options("model"):
        spec = build(ModelSpec, composer.tree({"model": name})["model"], "model.")
        if spec.layers is None:
            rows.append([name, "from model.id" if spec.id or name == "hub" else "from model.path", "-"])
        else:
            model = describe_layers(spec)
            rows.append([name, _input_of(model), f"{model.parameter_count:,}"])
    print_table(["model", "input", "parameters"], rows, numeric=["parameters"])


def _input_of(model: Model) -> str:
    named = " ".join(f"{name}={size}" for name, size in model.dims.items())
    return named or "x".join(map(str, next(iter(model.inputs.values())).shape[1:]))


def _print_experiments(composer: Composer) -> None:
    rows = [
        [name, str(composer.tree({"experiment": name})["experiment"]["content"].get("description", ""))]
        for name in composer.options("experiment")
    ]
    print_table(["experiment", "description"], rows)


def _print_groups(composer: Composer) -> None:
    defaults = composer.config({}).hydra.runtime.choices
    rows = [
        [group, ", ".join(sorted(composer.options(group), key=lambda option: option != defaults.get(group)))]
        for group in GROUPS
    ]
    print_table(["group", "choices, the default first"], rows)


def _print_keys(_composer: Composer) -> None:
    rows = [
        [name, _owners(name) + key.meaning + (f" ({key.default})" if isinstance(key.default, int | str) else "")]
        for name, key in sorted(KEYS.items(), key=lambda pair: "." in pair[0])
        if not name.endswith(".name")
    ]
    print_table(["key", "meaning (default)"], rows)


def _owners(key: str) -> str:
    """Names the workloads that take this key, if it is a workload's."""
    group, _, name = key.partition(".")
    owners = [each for each, workload in declared_workloads().items() if group == "workload" and name in workload.keys]
    return f"{', '.join(owners)}: " if owners else ""


def _print_flags(_composer: Composer) -> None:
    print(build_parser().format_help().partition("options:\n")[2].rstrip())


def _print_figures(_composer: Composer) -> None:
    # This loads all of the report's modules, which no other topic needs.
    from harness.report.analysis.metrics import METRICS

    rows = [[name, metric.definition] for name, metric in METRICS.items()]
    rows += [[name, metric.meaning] for name, metric in declared_metrics().items()]
    print_table(["report --values", "meaning"], rows)


_WITHOUT_A_TOPIC: dict[str, Callable[[Composer], None]] = {
    "frameworks": _print_releases,
    "support": _print_support,
    "kernels": _print_kernels,
    "devices": _print_devices,
    "options": _print_options,
    "models": _print_models,
    "experiments": _print_experiments,
}
TOPICS = _WITHOUT_A_TOPIC | {
    "groups": _print_groups,
    "keys": _print_keys,
    "flags": _print_flags,
    "figures": _print_figures,
}
