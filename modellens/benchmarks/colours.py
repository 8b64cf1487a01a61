"""Coloured MNIST: its recipes, and the studies of TOFU.

The ``quick`` settings are the winners of the "colour-tuning" study, on odd to even.
Other pairs of tasks use them unchanged.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

from modellens import data
from modellens._names import Profile
from modellens.benchmarks import transfer
from modellens.benchmarks.base import Recipes, Study, Trial, regularised, varied
from modellens.benchmarks.transfer import HIGH_DECAY, LOW_DECAY, TABLE_2
from modellens.data import Task
from modellens.models import tiny_cnn, tofu_cnn

WINNERS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["erm", "reuse-pi", "reuse-c-dann", "finetune-c-dann"], HIGH_DECAY),
    **dict.fromkeys(["multitask", "dg-mmld", "george"], HIGH_DECAY),
    "reuse-dann": {"strength": 0.1},
    "reuse-mmd": {"weight": 0.1},
    "finetune-dann": {"strength": 0.1, **HIGH_DECAY},
    "finetune-mmd": {"weight": 0.1, **HIGH_DECAY},
    "m-ada": {"stray": 200.0},
    "jtt": {"repeats": 30},
}


def quick(task: Task, clusters: int = 6) -> Recipes:
    """Return the tuned recipes, for the tiny network."""
    recipes = transfer.untuned(task, tiny_cnn, steps=500, batch_size=160, **LOW_DECAY)
    # Weaker classifiers give cleaner cells, and two clusters often miss a colour.
    tofu = {"classifiers.steps": 40, "clusters": clusters}
    return varied(recipes, WINNERS | {"tofu": tofu})


_family = partial(transfer.family, network=tofu_cnn, lr=1e-3, weight_decay=0.01)
FAMILY = _family(quick)
#: With only three colours, the paper's number of clusters will do.
THREE_COLOURS = _family(partial(quick, clusters=2))


def tuning(profile: Profile) -> Iterator[Trial]:
    """Search every method's grid on coloured MNIST, odd to even."""
    return transfer.grid(FAMILY, data.colored_mnist("odd", "even", profile=profile))


def main_table(profile: Profile) -> Iterator[Trial]:
    """TOFU's Table 2 on coloured MNIST, with every further baseline on odd to even."""
    yield from FAMILY.trials(data.colored_mnist("odd", "even", profile=profile))
    back = data.colored_mnist("even", "odd", profile=profile)
    yield from FAMILY.trials(back, TABLE_2)


def digit_bias(profile: Profile) -> Iterator[Trial]:
    """Keep the training data, and make the digit the bias in place of the colour."""
    task = data.colored_mnist("even", "even", bias="digit", profile=profile)
    without_sources = ("eiil", "george", "lff", "jtt", "xrm")
    return FAMILY.trials(task, ("erm", *without_sources, "tofu", "oracle"))


def ablations(profile: Profile) -> Iterator[Trial]:
    """Change one argument of TOFU at a time: Tables 4 and 6, and Figure 5."""
    task = data.colored_mnist("odd", "even", profile=profile)
    recipes = FAMILY.recipes(task)
    tofu: Any = recipes["tofu"].method
    finetune: Any = recipes["finetune-pi"].method
    # With no contrast to learn, the usual weight decay would leave a constant.
    (lighter,) = regularised(recipes["tofu"], {"lr": 3e-3, "weight_decay": 0.05})
    gentle = replace(tofu.embedding, **lighter)
    unrelated = data.colored_mnist("odd", "even", bias="digit", profile=profile)
    changes: dict[str, dict[str, Any]] = {
        "none": {},
        "no label conditioning": {"contrast": "pooled-mistakes", "embedding": gentle},
        "plain triplet": {"contrast": "labels"},
        "batch means": {"triplet": "mean"},
        "strong classifiers": {"classifiers.steps": 10 * tofu.classifiers.steps},
        **{f"{k} clusters": {"clusters": k} for k in (2, 4, 10)},
        "warm start": {"warm_start": finetune.learner},
        "select by average": {"select": "average"},
        "no shared bias": {"sources": unrelated.sources},
    }
    for change, own in changes.items():
        yield Trial(task, "tofu", recipes["tofu"].vary(**own), {"change": change})


def several_sources(profile: Profile) -> Iterator[Trial]:
    """Give TOFU every subset of three sources, and its rivals all three: Table 8."""
    task = data.multi_source_mnist(profile=profile)
    recipes = THREE_COLOURS.recipes(task)
    for clusters, size in ((2, 1), (2, 2), (3, 1), (3, 3)):
        for subset in combinations(range(3), size):
            sources = [task.sources[i] for i in subset]
            recipe = recipes["tofu"].vary(sources=sources, clusters=clusters)
            listed = " ".join(f"S{i + 1}" for i in subset)
            yield Trial(task, "tofu", recipe, {"sources": listed, "clusters": clusters})
    for name in TABLE_2:
        listed = "S1 S2 S3" if recipes[name].method.uses_sources else "none"
        notes = {"sources": listed, "clusters": 2 if name == "tofu" else None}
        yield Trial(task, name, recipes[name], notes)


STUDIES = {
    "colour-tuning": Study(tuning, seeds=(0,), split="dev"),
    "colored-mnist": Study(main_table),
    "digit-bias": Study(digit_bias),
    "tofu-ablations": Study(ablations),
    "multi-source": Study(several_sources),
}
