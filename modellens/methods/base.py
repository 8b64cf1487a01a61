"""What every method provides, and `fit`, which runs one."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from torch import nn

from modellens._runtime import Device, pick_device
from modellens.data import GroupedData
from modellens.training import Settings, Trainer
from modellens.training.checkpoints import Keep, checkpointing
from modellens.training.run import Annotations, Run, Supervision
from modellens.training.selection import Rule, resolve_rule
from modellens.training.trainer import Augment


class Method:
    """A way to train a classifier. Subclasses are frozen dataclasses of settings.

    A subclass implements `train`, and sets `needs` if it uses more than the classes.

    Attributes:
        default_settings: What `fit` trains with, unless it is given settings.
        infers_groups: Whether it makes groups of its own, by which a checkpoint can be
            chosen.
        uses_sources: Whether it learns from other tasks too.

    Example:
        >>> from dataclasses import dataclass
        >>> from modellens.objectives import MeanLoss
        >>> @dataclass(frozen=True)
        ... class Resampled(Method):
        ...     needs = "subgroups"
        ...
        ...     def train(self, model, data, trainer):
        ...         return trainer.train(model, data, MeanLoss(), sampling="groups")
        >>> Resampled().needs_of_validation("average")
        'classes'
    """

    default_settings: ClassVar[Settings] = Settings()
    infers_groups: ClassVar[bool] = False
    uses_sources: ClassVar[bool] = False

    @property
    def needs(self) -> Annotations:
        """What it uses of the training data. `fit` removes everything else."""
        return "classes"

    def needs_of_validation(self, rule: Rule) -> Annotations:
        """Say what it uses of the validation data. `fit` removes everything else.

        Args:
            rule: The rule that chooses a checkpoint.

        Returns:
            "none", "classes" or "subgroups".
        """
        if rule == "last":
            return "none"
        return "subgroups" if rule == "worst-group" else "classes"

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Run:
        """Train a copy of a model, through one or more calls of ``trainer.train``.

        Args:
            model: The model as the user gave it, which must be left as it is.
            data: The training data, with the annotations that it `needs`.
            trainer: The settings, validation data, seed and device.

        Returns:
            The run of its last stage.
        """
        raise NotImplementedError


def fit(
    model: nn.Module,
    train: GroupedData,
    method: Method,
    *,
    val: GroupedData | None = None,
    settings: Settings | None = None,
    select: Rule | None = None,
    seed: int = 0,
    device: Device = None,
    on_check: Callable[[int, nn.Module], object] | None = None,
    checkpoints: Keep = None,
    augment: Augment | None = None,
) -> Run:
    """Train a copy of a model, starting from the weights that it has.

    Args:
        model: Any module that maps a batch of inputs to a logit for each class.
        train: The training data.
        method: How to train, such as ``ERM()`` or ``CAMEL(translator)``.
        val: Validation data, on which the checkpoint is chosen.
        settings: Steps, batch size, optimiser and schedule.
        select: "worst-group", "worst-inferred-group", "average", "worst-class",
            "auroc" or "last". A method that infers groups defaults to the worst of
            those. Others default to the worst group if ``val`` has subgroups, and
            else to the average. Without ``val`` the last checkpoint is kept. Of
            checkpoints that tie, the latest wins.
        seed: Sets the order of the batches, and all else that is random in training.
        device: By default CUDA if there is one, then MPS, then the CPU.
        on_check: Called at every check with the step and the model as it then is.
        checkpoints: A folder, or `Checkpoints`, in which every stage is saved as it
            goes. The same call then resumes, and ends as if it had never stopped. A
            call with other arguments is refused.
        augment: A function that distorts each training batch at random, such as one of
            ``torchvision.transforms.v2``. It gets a float tensor on the device, and the
            seed sets its draws. The last stage of a method uses it. A frozen backbone
            then has to run at every step, which is far slower.

    Returns:
        A `Run`, with the chosen ``model`` and its ``history``.

    Example:
        >>> import torch
        >>> import modellens as ml
        >>> y, z = torch.arange(200) % 2, torch.arange(200) // 100
        >>> data = ml.GroupedData(torch.randn(200, 2) + 20 * y[:, None] - 10, y, z)
        >>> model, settings = ml.models.linear(data), ml.Settings(steps=50, lr=0.1)
        >>> run = ml.fit(model, data[:150], ml.GroupDRO(), settings=settings)
        >>> ml.evaluate(run.model, data[50:]).worst
        1.0
    """
    if not isinstance(method, Method):
        raise TypeError(f"method should be an object such as ERM(), not {method!r}.")
    if val is not None and val.class_names != train.class_names:
        raise ValueError(
            f"The training classes are {train.class_names} but the validation classes "
            f"are {val.class_names}. Build both with the same class_names."
        )
    rule = resolve_rule(select, val, method.infers_groups)
    supervision = Supervision(
        method.needs, method.needs_of_validation(rule), method.uses_sources
    )
    name = type(method).__name__
    visible = _reveal(train, supervision.training, f"{name} needs training data")
    if supervision.validation == "none":
        val = None
    else:
        val = _reveal(val, supervision.validation, f"{name} needs validation data")
    trainer = Trainer(
        settings=settings or method.default_settings,
        val=val,
        select=rule,
        seed=seed,
        device=pick_device(device),
        on_check=on_check,
        augment=augment,
    )
    given = {"model": model, "train": visible, "val": val, "method": method}
    how: dict[str, object] = {
        "settings": trainer.settings,
        "selection": rule,
        "seed": seed,
    }
    how |= {} if augment is None else {"augment": augment}
    with checkpointing(checkpoints, **given, **how):
        run = method.train(model, visible, trainer)
    run = trainer.recorded(run, train)
    return replace(run, supervision=supervision, method=repr(method))


def _reveal(data: GroupedData | None, level: Annotations, problem: str) -> GroupedData:
    """Return the data with the annotations of a level, and no others."""
    if data is None or (level != "classes" and not data.has_subgroups):
        raise ValueError(f"{problem} with {level}.")
    if level == "counterparts":
        return data
    return data.hide_annotations(keep_subgroups=level == "subgroups")
