"""Recipes for the tasks that have sources.

On colours and texts, only "oracle", "balanced" and "dfr" see the target's subgroups.
The ``quick`` settings are the winners of the "colour-tuning" study (odd to even) and
the "review-tuning" study (food to service). Other pairs of tasks use them unchanged.
"""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from modellens._names import Profile
from modellens.data import Task
from modellens.methods.base import Method
from modellens.methods.baselines import ERM, Balanced, WorstGroup
from modellens.methods.cookbooks import digits
from modellens.methods.cookbooks.base import Recipe
from modellens.methods.debiasing import DGMMLD, MADA, LfF
from modellens.methods.dfr import DFR
from modellens.methods.discovering import BRIEF, EIIL, GEORGE, JTT, XRM
from modellens.methods.sources import DANN, MMD, PI, SourceLearner
from modellens.methods.tofu import TOFU
from modellens.methods.transfer import Finetune, Multitask, Reuse
from modellens.models import text_cnn, tiny_cnn, tofu_cnn, tofu_text_cnn
from modellens.training import Settings
from modellens.training.selection import Rule

T = TypeVar("T")

#: Two strengths of regularisation, for any method on either kind of data.
LIGHT: dict[str, Any] = {"lr": 0.003, "weight_decay": 0.5}
STRONG: dict[str, Any] = {"lr": 0.01, "weight_decay": 2.0}


def colours(task: Task, profile: Profile, clusters: int = 6) -> dict[str, Recipe]:
    """Return the recipes for coloured digits, and other small images."""
    book = untuned(
        task, Settings(steps=500, batch_size=160, checks=10, **LIGHT), tiny_cnn
    )
    winners: dict[str, dict[str, Any]] = {
        "erm": STRONG,
        "reuse-pi": STRONG,
        "reuse-dann": {"learner": DANN(strength=0.1)},
        "reuse-c-dann": STRONG,
        "reuse-mmd": {"learner": MMD(weight=0.1)},
        "finetune-dann": {"learner": DANN(strength=0.1), **STRONG},
        "finetune-c-dann": STRONG,
        "finetune-mmd": {"learner": MMD(weight=0.1), **STRONG},
        "multitask": STRONG,
        "m-ada": {"stray": 200.0},
        "dg-mmld": STRONG,
        "george": STRONG,
        "jtt": {"repeats": 30},
        # Weaker classifiers give cleaner cells, and two clusters often miss a colour.
        "tofu": {"classifiers": replace(BRIEF, steps=40), "clusters": clusters},
    }
    book |= {name: book[name].vary(**changes) for name, changes in winners.items()}
    return sized(book, profile, tofu_cnn, weight_decay=0.01)


def text(task: Task, profile: Profile) -> dict[str, Recipe]:
    """Return the recipes for texts. Only those of the paper's Table 2 are tuned."""
    book = untuned(
        task, Settings(steps=300, batch_size=64, checks=10, **STRONG), text_cnn
    )
    # A token is learned within a few steps, and the words soon after.
    judges = Settings(steps=20, batch_size=64, lr=3e-3, checks=1)
    learner = PI(classifiers=judges, settings=replace(judges, steps=300))
    embedding = replace(judges, steps=100, batch_size=8)
    book["tofu"] = book["tofu"].vary(classifiers=judges, embedding=embedding)
    for name in ("reuse-pi", "finetune-pi", "multitask"):
        book[name] = book[name].vary(learner=learner)
    book["reuse-pi"] = book["reuse-pi"].vary(**LIGHT)
    return sized(book, profile, tofu_text_cnn, weight_decay=0.001)


def zigzags(task: Task, profile: Profile) -> dict[str, Recipe]:
    """Return MNIST-Correlation's recipes, and TOFU's clusters under three of them."""
    book = digits.cookbook(profile)
    tofu = TOFU(
        task.sources,
        embedding=replace(BRIEF, steps=300, batch_size=16, lr=0.01, weight_decay=2.0),
        margin=3.0,
        per_class=False,
    )
    if profile == "smoke":  # a classifier that is still constant leaves no contrast
        classifiers = replace(tofu.classifiers, steps=50)
        tofu = replace(_staged(tofu, steps=4), classifiers=classifiers)
    book["erm"] = book["erm"].vary(select="average")
    book["oracle"] = replace(book["balanced"], method=WorstGroup())
    last_stages = {
        "tofu": "oracle",
        "tofu-group-dro": "group-dro",
        "tofu-camel": "camel",
    }
    for name, last in last_stages.items():
        book[name] = replace(book[last], method=replace(tofu, then=book[last].method))
    return book


def untuned(task: Task, settings: Settings, network: Any) -> dict[str, Recipe]:
    """Return TOFU and all its rivals, with the same settings and network."""
    sources, worst = task.sources, WorstGroup()
    learners: dict[str, SourceLearner] = {
        "pi": PI(),
        "dann": DANN(),
        "c-dann": DANN(conditional=True),
        "mmd": MMD(),
    }
    methods: dict[Rule, dict[str, Method]] = {
        "average": {
            "erm": ERM(),
            **{f"reuse-{k}": Reuse(sources, v) for k, v in learners.items()},
            **{f"finetune-{k}": Finetune(sources, v) for k, v in learners.items()},
            "multitask": Multitask(sources),
        },
        # The validation average would pick these methods' most biased checkpoint.
        "last": {"lff": LfF(), "m-ada": MADA(), "dg-mmld": DGMMLD()},
        "worst-inferred-group": {
            "eiil": EIIL(),
            "george": GEORGE(),
            "jtt": JTT(),
            "xrm": XRM(),
            "tofu": TOFU(sources, then=worst),
        },
        "worst-group": {"oracle": worst, "balanced": Balanced(), "dfr": DFR()},
    }
    return {
        name: Recipe(method, settings, network, rule)
        for rule, named in methods.items()
        for name, method in named.items()
    }


def sized(
    book: dict[str, Recipe],
    profile: Profile,
    network: Any,
    weight_decay: float,
    lr: float = 1e-3,
) -> dict[str, Recipe]:
    """Turn ``quick`` recipes into those of a profile."""
    if profile == "smoke":
        book = {name: _staged(each, steps=6, checks=2) for name, each in book.items()}
        # A classifier that says one thing leaves no cell.
        judges = replace(BRIEF, steps=30, batch_size=32)
        book["tofu"] = book["tofu"].vary(classifiers=judges)
    if profile == "paper":
        # The authors check every 100 steps, and stop when they run out of patience.
        published = Settings(
            steps=5000,
            batch_size=50,
            lr=lr,
            weight_decay=weight_decay,
            optimizer="adam",
            schedule="constant",
            checks=50,
        )
        book = {
            name: replace(_staged(each, **vars(published)), network=network)
            for name, each in book.items()
        }
        book["oracle"] = book["oracle"].vary(per_group=50)
        book["tofu"] = book["tofu"].vary(then=book["oracle"].method, clusters=2)
    return book


def _staged(part: T, **changes: Any) -> T:
    """Change the settings of every stage of a recipe or method."""
    if isinstance(part, Settings):
        return replace(part, **changes)
    if not is_dataclass(part) or isinstance(part, type):
        return part
    parts = {f.name: _staged(getattr(part, f.name), **changes) for f in fields(part)}
    return replace(part, **parts)
