"""The one training loop, with its settings, sampling and selection rules."""

from modellens.training.checkpoints import Checkpoints
from modellens.training.settings import Settings
from modellens.training.trainer import Trained, Trainer

__all__ = ["Checkpoints", "Settings", "Trained", "Trainer"]
