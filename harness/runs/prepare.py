"""Puts a run's model into the form that its framework takes."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable
from typing import Any, TypeVar

from harness.contract.job import ModelPaths
from harness.errors import RunStoppedError, UnsupportedError
from harness.locations import RECIPES
from harness.models.budget import PreparationError
from harness.models.model import Batching, LackingError, Model
from harness.models.stored import StoredModel, model_folder
from harness.plan.support import untranslatable
from harness.runs.conversion import ConversionFailedError, converted
from harness.runs.model_work import on_the_model
from harness.stages import Built, Conclusion, Findings, Prepared

T = TypeVar("T")
_BATCHING: Callable[[StoredModel], Batching] = operator.attrgetter("batching")


def prepare(built: Built, announce: Callable[[str], None]) -> Prepared | Findings:
    """Findings are those of a run that can't go on."""
    run = built.planned
    if not run.model:
        return Prepared(run, built.site)
    try:
        return _Preparation(built, run.model, announce).carry_out()
    except ConversionFailedError as failure:
        return failure.findings
    except LackingError as lacking:
        return Findings(Conclusion.of(untranslatable(run.recipe, str(lacking))))
    except PreparationError as failure:
        return Findings(Conclusion(failure.status, f"Preparing the model {failure}", failure.log))
    except RunStoppedError as refusal:
        return Findings(Conclusion.of(refusal))


class _Preparation:
    def __init__(self, built: Built, model: Model, announce: Callable[[str], None]) -> None:
        self._built, self._run, self._model, self._announce = built, built.planned, model, announce
        self._batches, self._dtype = built.planned.spec.batches, built.planned.spec.dtype
        self._changes_baked_batch = bool(model.own_batch) and set(self._batches) != {model.own_batch}

    def _stored(self, task: Callable[..., T], *arguments: Any) -> T:
        return on_the_model(self._run, self._announce, task, *arguments)

    def carry_out(self) -> Prepared:
        model, recipe = self._model, self._run.recipe
        if model.module and recipe.supports.modules:
            return self._as(self._stored(StoredModel.as_module))
        if model.module and recipe.takes == "onnx":
            file = model.module.export(self._dtype.float_type, self._announce)
            return self._as(self._stored(StoredModel.as_modules_export, self._batches, file, self._dtype.float_type))
        if model.module:
            # The export runs apart from its translation, so that each gets the whole budget.
            model.module.export("float32", self._announce)
        if self._changes_baked_batch and not self._stored(_BATCHING).stretches:
            from harness.models.checks.batch import require_free_batch

            # Where its answers can't be had, the check will say so.
            with contextlib.suppress(PreparationError):
                self._stored(require_free_batch)
        if recipe.takes == "graph" and not model.lacking:
            return self._as(self._stored(StoredModel.as_graph, self._batches))
        if not model.is_file:
            return self._as(self._stored(StoredModel.as_exported, self._batches, self._dtype.float_type))
        obstacle = self._obstacle()
        if not obstacle:
            try:
                return self._as(self._stored(StoredModel.as_users_file, self._batches), graph="the user's file")
            except UnsupportedError as refusal:
                obstacle = str(refusal).rstrip(".")
        if model.lacking:
            raise UnsupportedError(
                f"{self._run.recipe.title} can't run the file as it is: {obstacle}. It uses {model.lacking}, so it "
                "can't be rebuilt either. Leave dtype out, or try another framework.version."
            )
        paths = self._stored(StoredModel.as_exported, self._batches, self._dtype.float_type)
        return self._as(paths, graph=f"rebuilt, since the file won't do: {obstacle}")

    def _obstacle(self) -> str | None:
        """Why the user's file can't run as it is."""
        if self._model.dtype not in (None, self._dtype.name, self._dtype.float_type):
            return f"it computes in {self._model.dtype}"
        return "its batch is fixed" if self._changes_baked_batch and not self._stored(_BATCHING).file_follows else None

    def _as(self, paths: ModelPaths, **metrics: Any) -> Prepared:
        run, model = self._run, self._model
        if model.is_file and run.adapter_file.parent.parent != RECIPES:
            # A user's adapter may be one for the first release's interface.
            paths = dataclasses.replace(paths, freed_file=str(self._stored(StoredModel.users_file, None)))
        if model.lacking:
            metrics["untranslated"] = model.lacking
        prepared = Prepared(run, self._built.site, model_folder(model), paths, metrics=metrics)
        return (
            dataclasses.replace(prepared, converted=converted(prepared, self._announce))
            if run.recipe.converts
            else prepared
        )
