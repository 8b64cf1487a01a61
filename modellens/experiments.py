"""Methods and seeds in, one tidy table out."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd
from torch import nn

from modellens._names import Profile, check_name
from modellens._runtime import Device
from modellens.data import GroupedData, Task
from modellens.methods import Recipe, recipe
from modellens.metrics import cluster_quality, evaluate
from modellens.translate import Translator

Split = Literal["test", "dev"]
Measure = Callable[[nn.Module, GroupedData, Device], Mapping[str, float]]


def compare(
    task: Task,
    methods: Sequence[str] | Mapping[str, Recipe],
    *,
    seeds: Sequence[int] = (0,),
    profile: Profile | None = None,
    split: Split = "test",
    device: Device = None,
) -> pd.DataFrame:
    """Train each method with each seed, and return a row for every run.

    A seed sets the model's first weights, the translator and the batches. The data
    stays the same. Accuracies are fractions; `modellens.results.summarise` turns the
    table into means over seeds.

    Args:
        task: The data.
        methods: Names such as "erm" and "camel", or recipes under names of your own.
        seeds: The training seeds.
        profile: The size of the named recipes. Default: the task's own profile.
        split: Where to score. Use "dev" while choosing settings.
        device: Where to train.
    """
    if isinstance(methods, str):
        methods = [methods]
    if not isinstance(methods, Mapping):
        methods = {name: recipe(name, task, profile=profile) for name in methods}
    if not methods or not seeds:
        raise ValueError("compare needs at least one method and one seed.")
    experiment = Experiment(task, split, device)
    table = pd.DataFrame(
        experiment.run(name, each, seed)
        for name, each in methods.items()
        for seed in seeds
    )
    return table.assign(profile=profile or task.profile)


@dataclass
class Experiment:
    """Runs recipes on one task. Runs that need the same translator share one fit."""

    task: Task
    split: Split = "test"
    device: Device = None
    #: Fitted translators and their seconds, by settings and seed.
    translators: dict[tuple[str, int], tuple[Translator, float]] = field(
        default_factory=dict
    )

    def __post_init__(self) -> None:
        splits = ["test"] if self.task.dev is None else ["test", "dev"]
        check_name("split", self.split, splits)

    def run(
        self, name: str, recipe: Recipe, seed: int, measure: Measure | None = None
    ) -> dict[str, Any]:
        """Train one recipe with one seed, and return its row of results."""
        task, translator, description = self.task, recipe.translator, repr(recipe)
        seconds = 0.0
        if translator is not None and not translator.fitted:
            translator, seconds = self._fitted(translator, seed)
            recipe = recipe.vary(translator=translator)
        start = time.perf_counter()
        run = recipe.fit(task, seed=seed, device=self.device)
        seconds += time.perf_counter() - start

        data = getattr(task, self.split)
        report = evaluate(run.model, data, train=task.train, device=self.device)
        groups = report.table.set_index(["label", "subgroup"])["accuracy"]
        clusters = {}
        if run.inferred is not None and task.train.has_subgroups:
            clusters = cluster_quality(run.inferred, task.train)
        return {
            "dataset": task.name,
            "data": task.card.kind if task.card else "own",
            "profile": task.profile,
            "split": self.split,
            "method": name,
            "translator": recipe.translator_name,
            "supervision": str(run.supervision),
            "selection": run.selection,
            "seed": seed,
            "worst": report.worst,
            "average": report.average,
            "balanced": report.balanced,
            "weighted": report.weighted,
            "gap": report.gaps.max(),
            "auroc": report.auroc,
            **{
                f"accuracy {y}/{z}": value for (y, z), value in groups.to_dict().items()
            },
            **clusters,
            **(measure(run.model, data, self.device) if measure else {}),
            "val_score": run.val_score,
            "step": run.step,
            "seconds": round(seconds, 1),
            "recipe": description,
        }

    def _fitted(self, translator: Translator, seed: int) -> tuple[Translator, float]:
        key = (repr(translator), seed)
        if key not in self.translators:
            start, fresh = time.perf_counter(), copy.deepcopy(translator)
            fresh.fit(self.task.train, seed=seed, device=self.device)
            self.translators[key] = fresh, time.perf_counter() - start
        return self.translators[key]
