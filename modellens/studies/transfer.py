"""Studies of TOFU, on the tasks that have sources."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

from modellens import data
from modellens._names import Profile
from modellens.experiments import Trial
from modellens.methods import Recipe, recipes
from modellens.methods.cookbooks import digits
from modellens.methods.cookbooks.transfer import LIGHT, STRONG
from modellens.studies.base import Study

TABLE_2 = ("erm", "reuse-pi", "finetune-pi", "multitask", "tofu", "oracle")
AUTOMATIC = ("eiil", "george", "lff", "jtt", "xrm")
REVIEW_PAIRS = (
    ("food", "service"),
    ("service", "food"),
    ("service", "ambiance"),
    ("ambiance", "food"),
)


def own_coefficients(name: str, recipe: Recipe) -> list[dict[str, Any]]:
    """Return the values to try for a method's own coefficient, if it has one."""
    method: Any = recipe.method
    if name.endswith(("dann", "mmd")):
        key = "strength" if name.endswith("dann") else "weight"
        return [{"learner": replace(method.learner, **{key: v})} for v in (0.1, 1.0)]
    tried: dict[str, tuple[str, Sequence[object]]] = {
        "lff": ("q", (0.7, 0.9)),
        "m-ada": ("stray", (200.0, 2000.0)),
        "dg-mmld": ("weight", (0.1, 1.0)),
        "george": ("reduction", ("hardness", "pca")),
        "jtt": ("repeats", (10, 30)),
    }
    if name not in tried:
        return [{}]
    key, values = tried[name]
    return [{key: value} for value in values]


def grid(task: data.Task, names: Sequence[str]) -> Iterator[Trial]:
    """Try each method at two strengths of regularisation, and of its coefficient."""
    book = recipes(task)
    for name in names:
        for strength, own in product(
            (LIGHT, STRONG), own_coefficients(name, book[name])
        ):
            yield Trial(task, name, book[name].vary(**strength, **own), strength)


def each(task: data.Task, names: Sequence[str]) -> Iterator[Trial]:
    """Try each method as its recipe has it."""
    book = recipes(task)
    return (Trial(task, name, book[name]) for name in names)


def colour_tuning(profile: Profile) -> Iterator[Trial]:
    """Search every method's grid on coloured MNIST, odd to even."""
    task = data.colored_mnist("odd", "even", profile=profile)
    return grid(task, list(recipes(task)))


def review_tuning(profile: Profile) -> Iterator[Trial]:
    """Search the grids of Table 2's methods on reviews, food to service."""
    return grid(data.reviews(*REVIEW_PAIRS[0], profile=profile), TABLE_2)


def zigzag_tuning(profile: Profile) -> Iterator[Trial]:
    """Search the settings of TOFU's last step on zigzags."""
    task = data.zigzag_transfer(profile=profile)
    tofu = recipes(task)["tofu"]
    for settings, steps in product(digits.REGULARISATION, (500, 2500)):
        settings = (
            digits.resize(settings, steps) if profile == "quick" else tofu.settings
        )
        yield Trial(task, "tofu", replace(tofu, settings=settings))


def coloured_digits(profile: Profile) -> Iterator[Trial]:
    """TOFU's Table 2 on coloured MNIST, with every further baseline on odd to even."""
    task = data.colored_mnist("odd", "even", profile=profile)
    yield from each(task, list(recipes(task)))
    yield from each(data.colored_mnist("even", "odd", profile=profile), TABLE_2)


def digit_bias(profile: Profile) -> Iterator[Trial]:
    """Keep the training data, and make the digit the bias in place of the colour."""
    task = data.colored_mnist("even", "even", bias="digit", profile=profile)
    return each(task, ("erm", *AUTOMATIC, "tofu", "oracle"))


def ablations(profile: Profile) -> Iterator[Trial]:
    """Change one argument of TOFU at a time: Tables 4 and 6, and Figure 5."""
    task = data.colored_mnist("odd", "even", profile=profile)
    book = recipes(task)
    tofu: Any = book["tofu"].method
    learner: Any = book["finetune-pi"].method
    longer = replace(tofu.classifiers, steps=10 * tofu.classifiers.steps)
    # With no contrast to learn, the usual weight decay would leave a constant.
    gentle = replace(tofu.embedding, lr=3e-3, weight_decay=0.05)
    unrelated = data.colored_mnist("odd", "even", bias="digit", profile=profile)
    changes: dict[str, dict[str, Any]] = {
        "none": {},
        "no label conditioning": {"contrast": "pooled-mistakes", "embedding": gentle},
        "plain triplet": {"contrast": "labels"},
        "batch means": {"triplet": "mean"},
        "strong classifiers": {"classifiers": longer},
        **{f"{k} clusters": {"clusters": k} for k in (2, 4, 10)},
        "warm start": {"warm_start": learner.learner},
        "select by average": {"select": "average"},
        "no shared bias": {"sources": unrelated.sources},
    }
    for change, arguments in changes.items():
        yield Trial(task, "tofu", book["tofu"].vary(**arguments), {"change": change})


def several_sources(profile: Profile) -> Iterator[Trial]:
    """Give TOFU every subset of three sources, and its rivals all three: Table 8."""
    task = data.multi_source_mnist(profile=profile)
    book = recipes(task)
    for clusters, size in ((2, 1), (2, 2), (3, 1), (3, 3)):
        for subset in combinations(range(3), size):
            sources = [task.sources[i] for i in subset]
            recipe = book["tofu"].vary(sources=sources, clusters=clusters)
            listed = " ".join(f"S{i + 1}" for i in subset)
            yield Trial(task, "tofu", recipe, {"sources": listed, "clusters": clusters})
    for name in TABLE_2:
        listed = "S1 S2 S3" if book[name].method.uses_sources else "none"
        notes = {"sources": listed, "clusters": 2 if name == "tofu" else None}
        yield Trial(task, name, book[name], notes)


def reviews(profile: Profile) -> Iterator[Trial]:
    """TOFU's Table 2 on four pairs of aspects of CEBaB, a stand-in for BeerReview."""
    for pair in REVIEW_PAIRS:
        yield from each(data.reviews(*pair, profile=profile), TABLE_2)


def zigzags(profile: Profile) -> Iterator[Trial]:
    """Train on TOFU's clusters of MNIST-Correlation, by three methods."""
    task = data.zigzag_transfer(profile=profile)
    return each(task, ("erm", "tofu", "tofu-group-dro", "tofu-camel"))


STUDIES = {
    "colour-tuning": Study(colour_tuning, seeds=(0,), split="dev"),
    "review-tuning": Study(review_tuning, seeds=(0,), split="dev"),
    "zigzag-tuning": Study(zigzag_tuning, seeds=(0,), split="dev"),
    "colored-mnist": Study(coloured_digits),
    "digit-bias": Study(digit_bias),
    "tofu-ablations": Study(ablations),
    "multi-source": Study(several_sources),
    "reviews": Study(reviews),
    "zigzag-transfer": Study(zigzags),
}
