"""ModelLens: find and mend a classifier's failures on subgroups.

Names are imported when they are first used, so that the command line and
`group_report` start without waiting for PyTorch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from modellens import (
        data,
        discover,
        metrics,
        models,
        notebook,
        objectives,
        plots,
        results,
        studies,
        translate,
    )
    from modellens.data import GroupedData, Task
    from modellens.experiments import FailedRunWarning, compare
    from modellens.methods import (
        CAMEL,
        CDAT,
        DANN,
        DFR,
        DGMMLD,
        EIIL,
        ERM,
        GEORGE,
        IRM,
        JTT,
        MADA,
        MMD,
        PI,
        SGDRO,
        SUBG,
        TOFU,
        XRM,
        Augmented,
        Balanced,
        Discovering,
        Finetune,
        GroupDRO,
        LfF,
        Method,
        Multitask,
        OnGroupLabels,
        Recipe,
        Reuse,
        Run,
        WorstGroup,
        fit,
        load,
        recipe,
        recipes,
    )
    from modellens.metrics import evaluate
    from modellens.report import (
        GroupReport,
        ReportWarning,
        group_report,
        paired_difference,
    )
    from modellens.tables import audit
    from modellens.training import Checkpoints, Settings, Trainer
    from modellens.workflow import Patched, patch

__version__ = "0.1.0"
__all__ = [
    "CAMEL",
    "CDAT",
    "DANN",
    "DFR",
    "DGMMLD",
    "EIIL",
    "ERM",
    "GEORGE",
    "IRM",
    "JTT",
    "MADA",
    "MMD",
    "PI",
    "SGDRO",
    "SUBG",
    "TOFU",
    "XRM",
    "Augmented",
    "Balanced",
    "Checkpoints",
    "Discovering",
    "FailedRunWarning",
    "Finetune",
    "GroupDRO",
    "GroupReport",
    "GroupedData",
    "LfF",
    "Method",
    "Multitask",
    "OnGroupLabels",
    "Patched",
    "Recipe",
    "ReportWarning",
    "Reuse",
    "Run",
    "Settings",
    "Task",
    "Trainer",
    "WorstGroup",
    "audit",
    "compare",
    "data",
    "discover",
    "evaluate",
    "fit",
    "group_report",
    "load",
    "metrics",
    "models",
    "notebook",
    "objectives",
    "paired_difference",
    "patch",
    "plots",
    "recipe",
    "recipes",
    "results",
    "studies",
    "translate",
]
# Where to look for a public name that is not itself a submodule. The first two need no
# PyTorch. "methods" precedes "data", which has a `load` of its own.
_HOMES = (
    "report",
    "tables",
    "methods",
    "data",
    "metrics",
    "training",
    "experiments",
    "workflow",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'modellens' has no attribute {name!r}")
    if find_spec(f"modellens.{name}"):
        return import_module(f"modellens.{name}")
    modules = (import_module(f"modellens.{home}") for home in _HOMES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
