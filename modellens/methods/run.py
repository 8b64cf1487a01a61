"""A trained model with its record, which can be saved, loaded and used on new files."""

import copy
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from modellens import _storage
from modellens._files import PathLike
from modellens._labels import Names
from modellens._names import look_up
from modellens._runtime import Device
from modellens.data import GroupedData
from modellens.data.images import decode_all
from modellens.data.inputs import Inputs
from modellens.metrics import logits
from modellens.models import NETWORKS, Classifier
from modellens.training import Settings, Trained
from modellens.training.selection import Rule

Annotations = Literal["none", "classes", "subgroups", "counterparts"]
FILE = "model.safetensors"


@dataclass(frozen=True)
class Supervision:
    """The annotations that a run saw. Each level includes the ones before it:
    "none", "classes", "subgroups", "counterparts"."""

    training: Annotations
    validation: Annotations
    #: Whether it also saw other tasks, with their classes and environments.
    sources: bool = False

    def __str__(self) -> str:
        sources = "; source tasks" if self.sources else ""
        return f"train: {self.training}; val: {self.validation}{sources}"


@dataclass(frozen=True, kw_only=True)
class Run(Trained):
    """What `fit` and `load` return: a trained model, and what went into it."""

    supervision: Supervision
    #: The rule that chose the checkpoint.
    selection: Rule
    #: The method and its arguments, as text.
    method: str = field(repr=False)
    settings: Settings = field(repr=False)
    seed: int = field(repr=False)
    class_names: Names = field(repr=False)
    #: The shape of one input.
    shape: tuple[int, ...] = field(repr=False)
    #: Whether the inputs were images in [0, 1], as image files are once decoded.
    takes_files: bool = field(repr=False)

    def predict(self, inputs: Any, *, device: Device = None) -> NDArray[Any]:
        """Return the name of the likeliest class, for what `probabilities` takes."""
        return self.probabilities(inputs, device=device).idxmax(axis=1).to_numpy()

    def probabilities(self, inputs: Any, *, device: Device = None) -> pd.DataFrame:
        """Return a row for each input, and a column for each class.

        The inputs are one or more image files, an array or tensor, or `GroupedData`.
        Files are read as by `modellens.data.read_images`, at the size of training.
        """
        outputs = []
        for x in self._chunks(inputs):
            if x.shape[1:] != self.shape:
                raise ValueError(
                    f"The model takes a stack of inputs of shape {self.shape}, but "
                    f"got shape {x.shape}."
                )
            data = GroupedData(x, torch.zeros(len(x)))
            outputs.append(logits(self.model, data, device=device))
        chances = torch.cat(outputs).softmax(1).numpy()
        return pd.DataFrame(chances, columns=list(self.class_names))

    def save(self, folder: PathLike) -> None:
        """Write everything but `inferred` to ``model.safetensors`` in a folder."""
        known = type(self.model) is Classifier
        content = vars(self) | {
            "model": self.model.state_dict(),
            "blueprint": vars(self.model.encoder).get("blueprint") if known else None,
            "history": self.history.to_dict("records"),
            "supervision": asdict(self.supervision),
            "settings": asdict(self.settings),
            "inferred": None,
        }
        _storage.save(Path(folder, FILE), "model", content)

    def _chunks(self, inputs: Any) -> Iterable[Inputs]:
        if isinstance(inputs, GroupedData):
            return [inputs.x]
        if isinstance(inputs, str | os.PathLike):
            inputs = [inputs]
        if (
            not isinstance(inputs, torch.Tensor | Inputs)
            and getattr(inputs, "ndim", 1) < 2
        ):
            inputs = list(inputs)
            if all(isinstance(each, str | os.PathLike) for each in inputs):
                if not self.takes_files:
                    raise ValueError(
                        "The model was not trained on images with values in [0, 1], so "
                        "prepare the files as you did for training, and pass a tensor."
                    )
                return map(Inputs.of, decode_all([*map(Path, inputs)], self.shape))
        return [Inputs.of(inputs)]


def load(folder: PathLike, *, model: nn.Module | None = None) -> Run:
    """Open a run that `Run.save` or ``modellens patch`` wrote, on the CPU.

    The networks of `modellens.models` are built again, with no download. For a module
    of your own, pass an untrained one as ``model``. A copy of it gets the weights.
    """
    path = Path(folder) if Path(folder).is_file() else Path(folder, FILE)
    saved = _storage.load(path, "model")
    blueprint = saved.pop("blueprint")
    if model is not None:
        model = copy.deepcopy(model).cpu()
    elif blueprint is None:
        raise ValueError(f"{path} holds a module of your own. Pass one as model=.")
    else:
        names, options = saved["class_names"], blueprint["options"]
        blank = GroupedData(
            torch.zeros(1, *saved["shape"]), names[:1], class_names=names
        )
        if blueprint["network"] == "pretrained":
            options["weights"] = False
        model = look_up("network", blueprint["network"], NETWORKS)(blank, **options)
    try:
        model.load_state_dict(saved["model"])
    except RuntimeError as error:
        raise ValueError(
            f"The weights in {path} do not fit this network. Pass the one that was "
            f"trained as model=. {error}"
        ) from None
    saved.update(
        model=model.eval(),
        history=pd.DataFrame(saved["history"]),
        supervision=Supervision(**saved["supervision"]),
        settings=Settings(**saved["settings"]),
    )
    return Run(**saved)
