# %% [markdown]
# # 13. Shortcuts in text
#
# **Nothing in TOFU mentions pixels. Does it work on language?**
#
# You will plant a shortcut in real restaurant reviews, watch a text classifier take it,
# and transfer it from one aspect of the reviews to another. You will also learn to put
# an interval on examples that are not independent.
#
# You need [chapter 10](10_tofu.ipynb). The chapter takes under a minute on two CPU
# cores. The first run **downloads** the CEBaB reviews (a few MB) and the DistilBERT
# model (270 MB).

# %% tags=["set-up", "remove-cell"]
# Installs modellens, if need be. A published copy has the address filled in.
install_from = ""

import importlib.util
import subprocess
import sys

if install_from:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", install_from]
    subprocess.run(pip, check=True)
elif not getattr(importlib.util.find_spec("modellens"), "origin", None):
    raise ModuleNotFoundError(
        "This notebook needs modellens, which is not on PyPI. Above, set "
        "install_from to 'git+' followed by the address of the repository "
        "that the notebook came from, or to the path of a copy or a zip file "
        "of it (in Colab, upload one under Files). Then run this cell again."
    )

# %% tags=["parameters"]
profile = "quick"  # or "smoke", for a test; or "paper", for a GPU
seed = 0
device = "auto"
checkpoints = None  # a folder, from which an interrupted run resumes
# The source, then the target. The aspects are food, service, ambiance and noise. With
# the authors' files: "beer-review-look-aroma" or "ask2me-penetrance-incidence".
dataset = "reviews-food-service"
rerun = False  # True repeats the stored three-seed study, in about 10 minutes

# %%
import modellens as ml
import numpy as np
import pandas as pd
import torch

claim = ml.notebook.start(
    globals(), profile="quick", dataset="reviews-food-service"
)
ml.notebook.resume_from(checkpoints)
task = ml.data.load(dataset, profile=profile)
(source,), test = task.sources, task.test
common = {"seed": seed, "device": device}
task

# %% [markdown]
# ## Reviews with a giveaway
#
# A review has **aspects**. "Lovely soup, but we waited an hour" is positive about the
# food and negative about the service. Our target is the sentiment about the service.
# Our source is the sentiment about the food, in other reviews.
#
# TOFU's paper does this with beer reviews, which have since been withdrawn. We use
# CEBaB, whose restaurant reviews were labelled by crowd workers for Abraham and others.
# It is a **stand-in**, so our figures do not reproduce the paper's.
#
# As in the paper, we plant the shortcut. Every review gets one of two made-up words at
# its end. Here are a few training examples.

# %% tags=["shows-data"]
for row in range(0, len(task.train), len(task.train) // 4):
    print(f"{task.train.labels[row]}: {task.train.attributes['text'][row]}\n")

# %% [markdown]
# The word stands for any accident of collection, such as a footer that one website
# adds. The bars show how often it goes with the label. Note the two environments of the
# source, and the test split.

# %%
splits = {
    f"source\n{e}": source.where(subgroup=e) for e in source.subgroup_names
}
splits |= {f"target\n{s}": getattr(task, s) for s in ("train", "val", "test")}
usual = np.take(task.train.subgroup_names, task.train.counts.argmax(1))
agrees = {
    name: np.mean(data.attributes["bias"] == usual[data.y])
    for name, data in splits.items()
}
figure, ax = ml.plots.new_figure(height=2.4)
ax.bar(
    list(agrees), [100 * v for v in agrees.values()], color="0.45", width=0.6
)
ax.set(ylabel="Goes with the label, %", xlabel="Split", ylim=(0, 100))
ml.plots.show(
    figure,
    alt="Five bars. The made-up word goes with 80% or 90% of the labels everywhere "
    "but in the test split, where it goes with 10%.",
)

# %% [markdown]
# ## A network that reads phrases
#
# A review is cut into **tokens**, which are words or pieces of words. Each token has a
# vector, which we take from DistilBERT's first layer and never train. We keep 128 of
# the 768 directions, to save time. The paper uses fastText's vectors in the same way.
#
# A *text CNN* slides filters over runs of three, four and five tokens. Each filter
# keeps its best match anywhere in the review, so a feature means "something like this
# phrase occurs".


# %%
def best_match(x, weight, bias):
    """Take vectors, (n, length, width), and filters, (f, width, span), to (n, f)."""
    phrases = x.unfold(1, weight.shape[2], 1)  # (n, positions, width, span)
    matches = torch.einsum("npws,fws->npf", phrases, weight) + bias
    return matches.amax(1).relu()


# %% tags=["nbval-check-output"]
recipe = ml.recipe("tofu", task)
network = recipe.network(task.train, seed=seed).eval()
x, filters = task.train.x[:8], network.encoder[1].filters
ours = torch.cat([best_match(x, f.weight, f.bias) for f in filters], dim=1)
mismatch = (ours - network.encoder(x)).abs().max().item()
claim("Our features equal the package's", mismatch, 0, 1e-4)

# %% [markdown]
# One filter that matches the made-up word gets 80% of the training labels right. To do
# as well from the review itself takes many filters.
#
# ## ERM, TOFU and the oracle
#
# The call is the same as for digits. Look at the two groups in which the word
# contradicts the label. They are nine tenths of the test split.

# %%
runs = {
    name: ml.recipe(name, task).fit(task, **common)
    for name in ("erm", "tofu", "oracle")
}
reports = {
    k: ml.evaluate(v.model, test, device=device) for k, v in runs.items()
}
ml.plots.show(
    ml.plots.group_accuracy(reports),
    alt="Accuracy in four groups. ERM is high where the word agrees with the label "
    "and low where it does not. TOFU and the oracle show no such pattern.",
)

# %% [markdown]
# ERM leans on the word. TOFU does not, and is hard to tell from the oracle. (The two
# small groups have some 40 examples each, hence their long intervals.) The reason is in
# TOFU's clusters. Here they are against the true words, which it never saw as labels.

# %%
found = runs["tofu"].inferred
pd.crosstab(
    [found.labels, found.subgroups],
    task.train.subgroups,
    rownames=["label", "cluster"],
    colnames=["truth"],
)

# %% tags=["nbval-check-output"]
accuracy = pd.Series({name: report.average for name, report in reports.items()})
quality = ml.metrics.cluster_quality(found, task.train)["v_measure"]
claim("The word misleads in the test", agrees["target\ntest"], 0.07, 0.13)
claim("ERM's test accuracy", accuracy["erm"], 0.5, 0.72)
claim("TOFU's", accuracy["tofu"], 0.74, 0.88)
claim(
    "It is near the oracle", accuracy["oracle"] - accuracy["tofu"], -0.05, 0.05
)
claim("Its clusters are the made-up words", quality, 0.9, 1)

# %% [markdown]
# ## Intervals for related examples
#
# The intervals in that figure needed care. CEBaB holds several edits of each review,
# which differ by a few words. A model that misreads one will often misread them all.
# Wilson's interval would count them as separate evidence.
#
# The remedy is a **bootstrap** over whole reviews. Draw as many reviews as there are,
# with replacement, take all their edits, and measure the accuracy. Repeat, and keep the
# middle 95%. What is drawn whole is called a **unit**.


# %%
def bootstrap(right, unit, draws=2000):
    totals = pd.Series(right).groupby(unit).agg(["sum", "size"]).to_numpy()
    rng = np.random.default_rng(seed)
    picks = rng.integers(len(totals), size=(draws, len(totals)))
    correct, n = totals[picks].sum(1).T
    return np.quantile(correct / n, [0.025, 0.975])


# %%
predictions = {
    k: ml.metrics.predict(v.model, test, device=device) for k, v in runs.items()
}
right = predictions["tofu"] == test.labels
unit = test.attributes.get("unit", np.arange(len(test)))
intervals = pd.DataFrame(
    {
        "by examples": bootstrap(right, np.arange(len(test))),
        "by reviews": bootstrap(right, unit),
    },
    index=["low", "high"],
).T
intervals["width"] = intervals["high"] - intervals["low"]
print(f"{len(test)} examples come from {len(set(unit))} reviews.")
(100 * intervals).round(1)

# %% [markdown]
# The honest interval is wider. `evaluate` resamples units whenever the data has an
# attribute named `unit`, and `paired_difference` takes them as an argument. Here is
# TOFU's lead over ERM. For the same reason, all edits of a review stay in one split.

# %%
lead = ml.paired_difference(
    test.labels,
    predictions["erm"],
    predictions["tofu"],
    subgroup=test.subgroups,
    unit=unit,
)
(100 * lead.set_index(["label", "subgroup"])).round(1)

# %% tags=["nbval-check-output"]
width = intervals["width"]
claim(
    "By reviews, it is wider",
    width["by reviews"] / width["by examples"],
    1.05,
    2,
)
misleading = lead[:-1][reports["erm"].table["n"].rank() > 2]
claim(
    "Where the word misleads, TOFU gains",
    misleading["difference"].mean(),
    0.06,
    0.4,
)

# %% [markdown]
# TOFU gains where the word misleads, and loses where the word would have helped. That
# is what ignoring it looks like. The last row compares the two worst groups. TOFU's is
# usually one of the small ones, so expect that interval to be wide.
#
# ## Four pairs of aspects
#
# These are **stored** runs: test accuracy as a mean of three seeds. The settings were
# chosen on food to service, and left unchanged for the others. The last row is the
# paper's mean over its six pairs of beer aspects. Compare its pattern, not its figures.

# %%
if rerun:
    stored = ml.studies.run("reviews", profile=profile, device=device)
else:
    stored = ml.results.load("reviews")
table = 100 * stored.pivot_table("average", "dataset", "method", sort=False)
table.loc["mean"] = table.mean()

paper = ml.results.published("tofu", table=2).query("dataset == 'BeerReview'")
paper = paper.groupby(paper["method"].str.lower())["value"].mean()
names = {"reuse": "reuse-pi", "finetune": "finetune-pi"}
table.loc["the paper, on beer"] = paper.rename(names)
table.round(1)

# %% tags=["nbval-check-output"]
mean = table.loc["mean"]
rivals = mean[["reuse-pi", "finetune-pi", "multitask"]]
claim("Stored: the oracle", mean["oracle"], 65, 90)
claim("Stored: its lead over ERM", mean["oracle"] - mean["erm"], 15, 50)
claim("Stored: and over TOFU", mean["oracle"] - mean["tofu"], -3, 3)
claim("Stored: TOFU leads every transfer", mean["tofu"] - rivals.max(), 5, 40)

# %% [markdown]
# The pattern is the paper's. TOFU is level with the oracle. Fine-tuning and multitask
# training are no better than ERM. Reuse is far worse: the source's features say little
# about another aspect, so its new head has only the made-up word to go by.
#
# ## When it fails
#
# A planted word is the easiest shortcut there could be. It has two forms, and nothing
# to do with the meaning. Real shortcuts in text, such as a topic, a dialect or a
# negation, are spread over many words and tangled with the label. Expect worse
# clusters, and read a sample of each.
#
# The source's classifiers must also stop early. Ours train for twenty steps, by
# when they know the made-up word and little else. Later their mistakes are about hard
# reviews too. If you can list the suspect words, you need none of this: make the groups
# yourself, and balance them.
#
# ## Summary
#
# - TOFU needs only an encoder, so it carries over to text unchanged.
# - With a crisp shortcut its clusters are the true groups, and it matches the oracle.
# - When examples come in families, split by family and resample by family.
#
# ## Check yourself
#
# <details><summary>1. What would a model that reads only the made-up word score in
# validation, and in the test?</summary>
#
# 80% and 10%. The words of the review are about as good as 80%, so ERM uses both, and
# lands in between.
#
# </details>
#
# <details><summary>2. Food and service share words such as "great". Why does the
# embedding not cluster by those?</summary>
#
# Within one label, the right and the wrong answers of a classifier that follows the
# made-up word have the same sentiment. Only that word sets them apart.
#
# </details>
#
# <details><summary>3. What would go wrong if edits of one review were in both the
# training and the test split?</summary>
#
# The test would reward memorising. A model could recognise the review, and not read it.
#
# </details>
#
# ## Exercises
#
# **1. Blank the last token.** Return a copy of the inputs with each review's last token
# set to zero. Padding is already zero, so the last token is the last row that is not.
# On our reviews that removes the made-up word. The check then scores ERM without it.
# Expect a large gain: ERM did learn to read.


# %% tags=["exercise"]
def without_last_token(x):
    """Return new inputs of shape (n, length, width)."""


# %% tags=["solution"]
def without_last_token(x):
    """Return new inputs of shape (n, length, width)."""
    x = x.clone()
    x[torch.arange(len(x)), x.any(2).sum(1) - 1] = 0
    return x


# %% tags=["check"]
toy = torch.tensor([[[1.0], [2.0], [0.0]], [[3.0], [4.0], [5.0]]])
assert without_last_token(toy)[..., 0].tolist() == [[1, 0, 0], [3, 4, 0]]
blanked = test.with_inputs(without_last_token(test.x[:]))
result = ml.evaluate(runs["erm"].model, blanked, device=device).average
print(f"Correct. ERM: {accuracy['erm']:.1%} with it, {result:.1%} without.")

# %% [markdown]
# **2. How many examples is that worth?** An interval's width falls with the square root
# of the number of independent examples. Given the widths by examples and by units,
# return the number of independent examples that would be as informative as ours. If
# the width doubles, 1,000 examples are worth 250.


# %% tags=["exercise"]
def effective_size(n, by_examples, by_units):
    """Return a number."""


# %% tags=["solution"]
def effective_size(n, by_examples, by_units):
    """Return a number."""
    return n * (by_examples / by_units) ** 2


# %% tags=["check"]
assert effective_size(1000, 0.05, 0.1) == 250
worth = effective_size(len(test), *width)
print(f"Correct. Our {len(test)} examples are worth about {worth:.0f}.")

# %% [markdown]
# ## Further reading
#
# - Bao, Chang and Barzilay, [TOFU](https://arxiv.org/abs/2106.07847), plant the token
#   in beer reviews, and find a natural shortcut in medical abstracts (ASK2ME).
# - [CEBaB](https://github.com/CEBaBing/CEBaB), by Abraham and others, is under the CC
#   BY 4.0 licence.
# - [The data page](../reference/data.md) says where to put the authors' files.
