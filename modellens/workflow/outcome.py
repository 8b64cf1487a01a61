"""What `patch` found, and its report."""

import base64
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from modellens import _storage, results
from modellens._files import PathLike, replacing
from modellens._names import SMOKE, Profile
from modellens._pages import render
from modellens._runtime import Device
from modellens.data import GroupedData, Task
from modellens.data.own import copies_of_training
from modellens.methods import Run
from modellens.metrics import evaluate
from modellens.report import ReportWarning, paired_difference, percent
from modellens.training.run import FILE, write_run
from modellens.translate import Translator
from modellens.workflow.translators import Tried

#: A validation group with fewer examples cannot tell good methods apart.
FEW = 30
SHOWN = 12
#: How the report of a smoke run begins.
SMOKE_HEADING = "<h1>Smoke run</h1>"


@dataclass(frozen=True)
class Patched:
    """Every method that `patch` trained, and the one that it recommends.

    Args:
        task: The data, as it was split.
        table: A row a method, as from `compare`, with the column ``recommended``.
        runs: Each method's trained model, by name.
        recommended: The name of the method with the best worst validation group.
        tried: The translators that were tried, the best first, each with its ``score``.
        skipped: The methods that could not run, with the reason.

    Example:
        >>> import modellens as ml
        >>> y, z = torch.arange(200) % 2, torch.arange(200) // 100
        >>> data = GroupedData(torch.randn(200, 2) + 3 * y[:, None], y, z)
        >>> patched = ml.patch(data, profile="smoke")
        >>> patched.translator.name, patched.run.class_names
        ('pairing', (0, 1))
    """

    task: Task = field(repr=False)
    table: pd.DataFrame = field(repr=False)
    runs: Mapping[str, Run] = field(repr=False)
    recommended: str
    tried: list[Tried] = field(repr=False)
    skipped: Mapping[str, str]

    @property
    def run(self) -> Run:
        """The recommended method's run."""
        return self.runs[self.recommended]

    @property
    def translator(self) -> Translator | None:
        """The translator that CAMEL used."""
        return self.tried[0].translator if self.tried else None

    @property
    def cautions(self) -> list[str]:
        """What a reader of the results should know."""
        notes = [SMOKE] if self.task.profile == "smoke" else []
        notes += copies_of_training(self.task)
        notes += [f"{name} did not run: {why}." for name, why in self.skipped.items()]
        sizes = self.task.count_table().fillna(0)
        thin = sizes[sizes["val"] < FEW].sort_values(
            "train", ascending=False, kind="stable"
        )
        for (label, subgroup), n in thin.head(5).iterrows():
            group = f"The group ({label}, {subgroup}) has"
            if not n.any():
                notes.append(f"{group} no examples, so nothing here speaks for it.")
            else:
                notes.append(
                    f"{group} {n['val']} validation examples, too few to rely on."
                )
        return notes

    def __str__(self) -> str:
        columns = {
            "val_score": "val worst",
            "worst": "test worst",
            "average": "test average",
        }
        table = self.table.set_index(["method", "translator"])[list(columns)]
        table = table.rename(columns=columns).map(percent).reset_index()
        verdict = f"Recommended, by its worst validation group: {self.recommended}"
        return "\n".join([table.to_string(index=False), "", verdict, *self.cautions])

    def save(self, folder: PathLike, *, device: Device = None) -> None:
        """Write ``results.csv``, ``report.html`` and the recommended model.

        A smoke run replaces no file of a real one. Its own then begins with "smoke-".

        Args:
            folder: Where to write them.
            device: Where to run the models for the report.
        """
        model, table, report = (
            destination(Path(folder, name), self.task.profile)
            for name in (FILE, "results.csv", "report.html")
        )
        page = self.to_html(device=device)
        write_run(self.run, model)
        results.write(self.table, table)
        with replacing(report) as file:
            file.write(page.encode())

    def to_html(self, *, device: Device = None) -> str:
        """Write the report.

        Args:
            device: Where to run the models.

        Returns:
            One page, with its pictures inside it.
        """
        test, names = self.task.test, dict.fromkeys(["erm", self.recommended])
        chances = {k: self.runs[k].probabilities(test, device=device) for k in names}
        guesses = {k: v.idxmax(axis=1) for k, v in chances.items()}
        # Training has already given these warnings, each with its method's name.
        with warnings.catch_warnings(action="ignore", category=ReportWarning):
            gain = paired_difference(
                test.labels,
                guesses["erm"],
                guesses[self.recommended],
                subgroup=test.subgroups,
                unit=test.attributes.get("unit"),
            )
            reports = {
                k: evaluate(self.runs[k].model, test, device=device) for k in names
            }
        return render(
            "workflow/report.html.jinja",
            picture=_picture,
            patched=self,
            methods=self.table.to_dict("records"),
            counts=self.task.count_table().fillna(0).to_dict("index"),
            groups={k: v.table.to_dict("records") for k, v in reports.items()},
            gain=gain.iloc[-1],
            pictures=self.run.takes_files,
            translations=self._translations(device),
            mistakes=_mistakes(test, chances[self.recommended]),
        )

    def _translations(self, device: Device) -> list[dict[str, Any]]:
        if self.translator is None or not self.run.takes_files:
            return []
        sample = self.task.val.balanced(3)
        sample = sample[:: -(-len(sample) // SHOWN)]
        copies = self.translator.copies(sample, device=device)
        return [_example(sample, i) | {"copies": copies[i]} for i in range(len(sample))]


def destination(path: Path, profile: Profile) -> Path:
    """Return where one of a run's files goes: for a smoke run, beside any real one."""
    if profile != "smoke" or not path.exists() or _is_smoke(path):
        return path
    return path.with_name(f"smoke-{path.name}")


def _is_smoke(path: Path) -> bool:
    if path.suffix == ".csv":
        return results.profiles_in(path) == {"smoke"}
    if path.suffix == ".html":
        return SMOKE_HEADING.encode() in path.read_bytes()
    try:
        return bool(_storage.load(path, "model").get("profile") == "smoke")
    except OSError:
        return False


def _mistakes(data: GroupedData, chances: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the wrong predictions that the model was surest of."""
    confidence, guess = torch.tensor(chances.to_numpy()).max(1)
    order = confidence.argsort(descending=True, stable=True)
    return [
        _example(data, i)
        | {"guess": data.class_names[guess[i]], "confidence": float(confidence[i])}
        for i in order[(guess != data.y)[order]][:SHOWN].tolist()
    ]


def _example(data: GroupedData, row: int) -> dict[str, Any]:
    paths = data.attributes.get("path")
    return {
        "x": data.x[row],
        "label": data.class_names[data.y[row]],
        "subgroup": data.subgroup_names[data.z[row]],
        "name": f"row {row}" if paths is None else paths[row],
    }


def _picture(image: Tensor) -> str:
    """Return an image as an address that holds the image itself."""
    with BytesIO() as file:
        to_pil_image(image.clamp(0, 1)).save(file, "png")
        return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
