"""`python -m harness list`: what exists, and what is supported where."""

from harness.cli.parser import Parser
from harness.cli.run import config_folders
from harness.cli.tables import print_table
from harness.config.composer import Composer
from harness.config.schema import build
from harness.config.spec import FrameworkSpec, ModelSpec
from harness.environments.recipe import Recipe, find_recipe
from harness.models.model import Model
from harness.models.sources.described import describe_layers
from harness.plan.devices import found_devices


def recipes_by_framework(composer: Composer) -> dict[str, Recipe]:
    specs = {
        name: build(FrameworkSpec, composer.tree({"framework": name})["framework"], "framework.")
        for name in composer.options("framework")
    }
    return {name: find_recipe(spec.recipe or spec.name, composer.folders) for name, spec in specs.items()}


def main(arguments: list[str]) -> int:
    parser = Parser(prog="python -m harness list", description="Show what exists, and what is supported where.")
    parser.add_argument("--config-dir", "-cd", action="append", default=[], metavar="DIR", help="your own configs too")
    composer = Composer(config_folders(parser.parse_args(arguments).config_dir))
    recipes = recipes_by_framework(composer)
    _print_releases(recipes)
    _print_support(recipes)
    _print_options(recipes)
    _print_models(composer)
    _print_experiments(composer)
    return 0


def _print_releases(recipes: dict[str, Recipe]) -> None:
    rows = [
        [name, release.version, release.python, ", ".join(release.targets)]
        for name, recipe in recipes.items()
        for release in recipe.releases
    ]
    print_table(["framework", "version", "python", "locked for"], rows)


def _print_support(recipes: dict[str, Recipe]) -> None:
    rows = [
        [name, device, " ".join(dtypes), " ".join(each.workloads)]
        for name, each in recipes.items()
        for device, dtypes in each.supports.devices.items()
    ]
    print()
    print_table(["framework", "device", "dtype", "workload"], rows)
    print()
    print_table(
        ["framework", "CPU kernels, for algo"],
        [[name, " ".join(each.supports.kernels)] for name, each in recipes.items()],
    )
    print()
    print_table(
        ["device", "on this machine"], [[kind, ", ".join(names) or "none"] for kind, names in found_devices().items()]
    )


def _print_models(composer: Composer) -> None:
    rows = []
    for name in composer.options("model"):
        spec = build(ModelSpec, composer.tree({"model": name})["model"], "model.")
        if spec.layers is None:
            rows.append([name, "from model.id" if spec.id or name == "hub" else "from model.path", "-"])
        else:
            model = describe_layers(spec)
            rows.append([name, _input_of(model), f"{model.parameter_count:,}"])
    print()
    print_table(["model", "input", "parameters"], rows, numeric=["parameters"])


def _input_of(model: Model) -> str:
    named = " ".join(f"{name}={size}" for name, size in model.dims.items())
    return named or "x".join(map(str, next(iter(model.inputs.values())).shape[1:]))


def _print_options(recipes: dict[str, Recipe]) -> None:
    rows = [
        [name, option, " ".join(each.choices) or each.type, str(each.default).lower(), each.meaning]
        for name, recipe in recipes.items()
        for option, each in recipe.options.items()
    ]
    print()
    print_table(["framework", "framework.options", "values", "default", "meaning"], rows)


def _print_experiments(composer: Composer) -> None:
    rows = [
        [name, str(composer.tree({"experiment": name})["experiment"]["content"].get("description", ""))]
        for name in composer.options("experiment")
    ]
    print()
    print_table(["experiment", "description"], rows)
