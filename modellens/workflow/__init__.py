"""From a user's own data to a patched model and a report on it."""

from modellens.workflow.outcome import Patched
from modellens.workflow.patching import patch

__all__ = ["Patched", "patch"]
