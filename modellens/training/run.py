"""A trained model with its record, which can be saved, loaded and used on new files."""

import copy
import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, asdict, dataclass, field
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
from modellens.metrics.evaluation import logits
from modellens.models import NETWORKS, Classifier
from modellens.training.selection import Rule
from modellens.training.settings import Settings

Annotations = Literal["none", "classes", "subgroups", "counterparts"]
FILE = "model.safetensors"


@dataclass(frozen=True)
class Supervision:
    """The annotations that a run saw.

    Each level includes the ones before it: "none", "classes", "subgroups" and
    "counterparts".

    Args:
        training: What it saw of the training data.
        validation: What it saw of the validation data.
        sources: Whether it also saw other tasks, with their classes and environments.
    """

    training: Annotations
    validation: Annotations
    sources: bool = False

    def __str__(self) -> str:
        sources = "; source tasks" if self.sources else ""
        return f"train: {self.training}; val: {self.validation}{sources}"


@dataclass(frozen=True)
class Run:
    """A trained model and what went into it, as `fit` and `load` return them.

    A method that builds one itself gives the first four arguments. `fit` fills in the
    rest.

    Args:
        model: In evaluation mode, on the device that the untrained model was on.
        history: A row a check, with the step, the mean of each loss, and validation
            scores.
        step: The step that the model's weights come from.
        val_score: The selection rule's validation score, or ``None`` for "last".
        inferred: The training data in the groups that the method inferred, if any.
        supervision: The annotations that the method saw, or ``None`` for one of its
            stages.
        selection: The rule that chose the checkpoint.
        method: The method and its arguments, as text.
        settings: The settings of the training loop.
        seed: The training seed.
        class_names: The class that each logit stands for.
        shape: The shape of one input.
        takes_files: Whether the inputs were images in [0, 1], as image files are once
            decoded.

    Example:
        >>> import modellens as ml
        >>> data = ml.GroupedData(torch.tensor([[-2.0], [2.0]]), ["cat", "dog"])
        >>> settings = ml.Settings(steps=50, lr=0.1)
        >>> run = ml.fit(ml.models.linear(data), data, ml.ERM(), settings=settings)
        >>> run.predict(torch.tensor([[3.0], [-3.0]])).tolist()
        ['dog', 'cat']
    """

    model: nn.Module = field(repr=False)
    history: pd.DataFrame = field(repr=False)
    step: int
    val_score: float | None
    inferred: GroupedData | None = field(default=None, repr=False)
    _: KW_ONLY
    supervision: Supervision | None = None
    selection: Rule = "last"
    method: str = field(default="", repr=False)
    settings: Settings = field(default_factory=Settings, repr=False)
    seed: int = field(default=0, repr=False)
    class_names: Names = field(default=(), repr=False)
    shape: tuple[int, ...] = field(default=(), repr=False)
    takes_files: bool = field(default=False, repr=False)

    def predict(self, inputs: Any, *, device: Device = None) -> NDArray[Any]:
        """Classify new inputs.

        Args:
            inputs: As for `probabilities`.
            device: Where to run the model.

        Returns:
            The name of each input's likeliest class.
        """
        return self.probabilities(inputs, device=device).idxmax(axis=1).to_numpy()

    def probabilities(self, inputs: Any, *, device: Device = None) -> pd.DataFrame:
        """Compute the probability of each class for new inputs.

        Args:
            inputs: One or more image files, an array or tensor, or `GroupedData`. Files
                are read as by `modellens.data.read_images`, at the size of training.
            device: Where to run the model.

        Returns:
            A row for each input, and a column for each class.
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
        """Store everything but ``inferred``, for `load`.

        Args:
            folder: Where to write ``model.safetensors``.
        """
        known = type(self.model) is Classifier
        content = vars(self) | {
            "model": self.model.state_dict(),
            "blueprint": vars(self.model.encoder).get("blueprint") if known else None,
            "history": self.history.to_dict("records"),
            "supervision": self.supervision and asdict(self.supervision),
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

    Args:
        folder: The folder, or the file in it.
        model: For a module of your own, an untrained one. A copy of it gets the
            weights. The networks of `modellens.models` need none: they are built again,
            with no download.

    Returns:
        The run, whose model is in evaluation mode.

    Example:
        >>> import tempfile
        >>> import modellens as ml
        >>> data = ml.GroupedData(torch.randn(8, 3), ["cat", "dog"] * 4)
        >>> settings = ml.Settings(steps=2)
        >>> run = ml.fit(ml.models.linear(data), data, ml.ERM(), settings=settings)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     run.save(folder)
        ...     ml.load(folder).class_names
        ('cat', 'dog')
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
        supervision=saved["supervision"] and Supervision(**saved["supervision"]),
        settings=Settings(**saved["settings"]),
    )
    return Run(**saved)
