"""What a trained model remembers of its data, so that new data can be matched to it.

A model knows classes and features only by position, and takes numbers of any size.
"""

import warnings
from dataclasses import dataclass

from torch import nn

from modellens._adapter import unwrapped
from modellens._labels import Names, listed
from modellens.data.grouped import GroupedData

#: The module's attribute. It holds plain values, so a pickle needs nothing of ours.
ATTRIBUTE = "_modellens_schema"


@dataclass(frozen=True)
class Schema:
    """The classes, columns and range of a model's training data, where known."""

    class_names: Names = ()
    feature_names: Names = ()
    extremes: tuple[float, float] | None = None
    #: Release 0.1.0 divided all bytes by 255, so its models expect that of features.
    divides_bytes: bool = False

    @classmethod
    def of(cls, data: GroupedData) -> "Schema":
        """Describe training data."""
        return cls(data.class_names, data.feature_names, data.x.extremes)

    @classmethod
    def recall(cls, model: nn.Module) -> "Schema":
        """Return what a model remembers. One that was trained elsewhere has nothing."""
        return cls(**vars(unwrapped(model)).get(ATTRIBUTE, {}))

    @staticmethod
    def forget(model: nn.Module) -> None:
        """Clear the memory of a model that is about to be trained again."""
        vars(unwrapped(model)).pop(ATTRIBUTE, None)

    def attach(self, model: nn.Module) -> None:
        """Have a model remember this, as its copies then do too."""
        vars(unwrapped(model))[ATTRIBUTE] = dict(vars(self))

    def match_inputs(self, data: GroupedData) -> GroupedData:
        """Order the columns as in training, and point out values on another scale."""
        data = data.with_columns(self.feature_names)
        if self.extremes is None or not len(data):
            return data
        (low, high), (least, most) = self.extremes, data.x.extremes
        # Pixels have fixed bounds, whereas features may have long tails.
        slack = (high - low) * (0.25 if data.x.kind == "images" else 10)
        shrunk = high > 16 and data.x.are_images
        if high > low and (least < low - slack or most > high + slack or shrunk):
            warnings.warn(
                f"The model was trained on values from {low:.3g} to {high:.3g}, but "
                f"these run from {least:.3g} to {most:.3g}. Scale them as in training.",
                stacklevel=2,
            )
        return data

    def match_classes(self, data: GroupedData, logits: int) -> GroupedData:
        """Number the classes as the model does, given how many logits it returns.

        Classes that share no name with the model's go by position.
        """
        ours, theirs = data.class_names, self.class_names
        if len(theirs) != logits:  # it has no memory, or it has had a new head since
            return data
        if set(ours) & set(theirs):
            return data.with_classes(theirs)
        if tuple(range(logits)) not in (ours, theirs) and len(ours) == logits:
            warnings.warn(
                f"The model was trained on the classes {listed(theirs)}. They are "
                f"taken to stand for {listed(ours)}, in that order.",
                stacklevel=2,
            )
        return data

    def match_training(self, data: GroupedData) -> GroupedData:
        """Order the classes and columns as before, for further training on the same."""
        if set(data.class_names) == set(self.class_names):
            data = data.with_classes(self.class_names)
        if set(data.feature_names) == set(self.feature_names):
            data = data.with_columns(self.feature_names)
        return data
