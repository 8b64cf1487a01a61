"""What every method provides, and `fit`, which runs one."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import nn

from modellens._runtime import Device, pick_device, seeded
from modellens.data import GroupedData
from modellens.methods.run import Annotations, Run, Supervision
from modellens.training import Settings, Trained, Trainer
from modellens.training.checkpoints import Keep, checkpointing
from modellens.training.selection import Rule, resolve_rule


class Method:
    """A way to train a classifier. Subclasses are frozen dataclasses of settings."""

    #: What `fit` trains with, unless it is given settings.
    default_settings: ClassVar[Settings] = Settings()
    infers_groups: ClassVar[bool] = False
    uses_sources: ClassVar[bool] = False

    @property
    def needs(self) -> Annotations:
        """What it uses of the training data. `fit` removes everything else."""
        return "classes"

    def needs_of_validation(self, rule: Rule) -> Annotations:
        """What it uses of the validation data. `fit` removes everything else."""
        if rule == "last":
            return "none"
        return "subgroups" if rule == "worst-group" else "classes"

    def train(self, model: nn.Module, data: GroupedData, trainer: Trainer) -> Trained:
        """Train a copy of the model, through one or more calls of ``trainer.train``."""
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
    )
    record: dict[str, Any] = {
        "settings": trainer.settings,
        "selection": rule,
        "seed": seed,
    }
    given = {"model": model, "train": visible, "val": val, "method": method}
    with checkpointing(checkpoints, **given, **record):
        trained = method.train(model, visible, trainer)
    with seeded(seed):  # reading a Dataset may draw random numbers
        shape = train.x.shape[1:]
    return Run(
        **vars(trained),
        **record,
        supervision=supervision,
        method=repr(method),
        class_names=train.class_names,
        shape=shape,
        takes_files=train.x.are_images and shape[0] in (1, 3),
    )


def _reveal(data: GroupedData | None, level: Annotations, problem: str) -> GroupedData:
    """Return the data with the annotations of a level, and no others."""
    if data is None or (level != "classes" and not data.has_subgroups):
        raise ValueError(f"{problem} with {level}.")
    if level == "counterparts":
        return data
    return data.hide_annotations(keep_subgroups=level == "subgroups")
