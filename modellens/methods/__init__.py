"""`fit`, and the methods that it runs."""

from modellens.methods.base import Method, Run, Supervision, fit
from modellens.methods.baselines import ERM, SGDRO, SUBG, Balanced, GroupDRO
from modellens.methods.cookbooks import Recipe, recipe, recipes
from modellens.methods.dfr import DFR
from modellens.methods.invariance import CDAT, IRM
from modellens.methods.patching import CAMEL, Augmented
from modellens.methods.subgroup_labels import OnGroupLabels

__all__ = [
    "CAMEL",
    "CDAT",
    "DFR",
    "ERM",
    "IRM",
    "SGDRO",
    "SUBG",
    "Augmented",
    "Balanced",
    "GroupDRO",
    "Method",
    "OnGroupLabels",
    "Recipe",
    "Run",
    "Supervision",
    "fit",
    "recipe",
    "recipes",
]
