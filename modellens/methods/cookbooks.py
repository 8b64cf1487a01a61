"""The former home of the recipes, which are now in `modellens.benchmarks`."""

from modellens._recipe import Recipe
from modellens.benchmarks import recipe, recipes

__all__ = ["Recipe", "recipe", "recipes"]
