# %% [markdown]
# # 10. TOFU
#
# **Every remedy so far needed each example's subgroup. What if nobody has labelled
# them, or even knows what the shortcut is?**
#
# TOFU, for *transfer of unstable features*, finds the shortcut on another task, and
# uses it to make groups for ours. You will run its five steps one at a time, and look
# at what each one produces.
#
# You need chapters [1](../seeing/01_right_for_the_wrong_reason.ipynb) and
# [3](../seeing/03_training_for_the_worst_group.ipynb). The chapter takes about a minute
# on two CPU cores, and downloads nothing.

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
source_digits = "odd"
target_digits = "even"
rerun = False  # True repeats the stored three-seed study, in about 15 minutes

# %%
import modellens as ml
import pandas as pd
import torch
import torch.nn.functional as F

claim = ml.notebook.start(
    globals(), profile="quick", source_digits="odd", target_digits="even"
)
ml.notebook.resume_from(checkpoints)
task = ml.data.colored_mnist(source_digits, target_digits, profile=profile)
common = {"seed": seed, "device": device}


def accuracy(model):
    return ml.evaluate(model, task.test, device=device).average


# %% [markdown]
# ## Coloured digits
#
# Our task, the **target**, is to tell five even digits apart. Each is drawn in one of
# five colours. The label is under each image. Compare the colours in the two rows.


# %%
def two_of_each(data):
    return data.hide_annotations().balanced(2)


rows = {"training": two_of_each(task.train), "test": two_of_each(task.test)}
figure = ml.plots.image_rows(
    {name: data.x[:] for name, data in rows.items()},
    captions={name: data.labels for name, data in rows.items()},
)
ml.plots.show(
    figure,
    alt="Two rows of coloured even digits with their labels. In training, each "
    "label mostly has its own colour. In the test row it does not.",
)

# %% [markdown]
# In training, each label has its own colour 90% of the time. In the test split that
# falls to 10%. You may also have noticed some wrong labels. A quarter of them are wrong
# on purpose, so a perfect reader of digits scores only **75%**. In training, the colour
# is therefore not just the easier clue, but the better one.

# %%
erm = ml.recipe("erm", task).fit(task, **common)
print(
    f"ERM: {erm.val_score:.1%} in validation, {accuracy(erm.model):.1%} in the test"
)

# %% [markdown]
# That is below the 20% of a blind guess. The colour is a shortcut, or as this part of
# the field often says, a **bias**. Nothing in the target's data says that it is the
# wrong thing to use. We need evidence from elsewhere.
#
# ## A source task
#
# TOFU assumes a second task, the **source**, that suffers from the same shortcut. Ours
# is to tell the five *odd* digits apart. Its data was gathered in two **environments**,
# as if at two hospitals. The colour goes with the label for 90% of E1, and 80% of E2.
#
# That difference is the clue. A feature whose link with the label changes from one
# environment to another is called **unstable**. Nobody has labelled the colours here
# either. A source's only subgroups are its environments.

# %%
(source,) = task.sources
source.count_table()

# %% [markdown]
# The first three steps work on the source, and the last two on the target.

# %% tags=["remove-input"]
ml.notebook.diagram(
    "tofu",
    alt="Mistakes on a source give an embedding, which clusters the target for "
    "worst-cluster training.",
)

# %% [markdown]
# | Step | Does |
# |---|---|
# | S.1 | Trains a classifier on each environment |
# | S.2 | Splits the other environment into its right and wrong answers |
# | S.3 | Learns an embedding that sets the right ones apart from the wrong |
# | T.1 | Clusters the target in that embedding |
# | T.2 | Trains for the worst cluster |
#
# ## S.1 and S.2: let a biased model make mistakes
#
# We train a classifier on each environment, briefly. It will take the shortcut, and for
# once that is what we want. Then each classifier answers the *other* environment. Here
# are some of the results, all for one label. What separates the rows?

# %%
recipe = ml.recipe("tofu", task)
tofu, network = recipe.method, recipe.network(task.train, seed=seed)

classifiers = ml.discover.environment_classifiers(
    network, source, tofu.classifiers, **common
)
partitions = ml.discover.partitions(classifiers, source, device=device)

one_label = partitions["E1", "E2"].shuffled().where(label=source.class_names[1])
sides = {side: one_label.where(subgroup=side) for side in ("right", "wrong")}
ml.plots.show(
    ml.plots.image_rows({k: v.x[:12] for k, v in sides.items() if len(v)}),
    alt="Two rows of digits with one label. The rightly classified ones are all "
    "green. The wrongly classified ones have every other colour.",
)

# %% [markdown]
# The colour does. With the label held fixed, a classifier that follows the colour is
# right exactly when the colour is the usual one. **Its mistakes have labelled the
# shortcut for us.** We can count, because we made the data. TOFU itself never sees the
# attribute that we read here.


# %%
def usual_colour(data):
    """Whether each image is in the channel that goes with its label."""
    return data.x[:].sum((2, 3)).argmax(1) == data.y


usual = pd.DataFrame(
    {
        f"{i} on {j}": pd.Series(usual_colour(part))
        .groupby(part.subgroups)
        .mean()
        for (i, j), part in partitions.items()
    }
)
(100 * usual).round(1).rename_axis("usual colour, %")

# %% tags=["nbval-check-output"]
claim("ERM is worse than a guess", accuracy(erm.model), 0.08, 0.2)
claim("Right answers have the usual colour", usual.loc["right"].min(), 0.93, 1)
claim("Mistakes mostly do not", usual.loc["wrong"].max(), 0, 0.45)

# %% [markdown]
# ## S.3: learn what separates them
#
# These splits are about odd digits, and our target has none. We need something that
# can be applied to any image: an **embedding** $f_Z$, which is a network that maps an
# image to a vector.
#
# Call the examples of one label in one split a **cell**. Within a cell, two right
# examples $p_a$ and $p_b$ should be near each other, and a wrong one $e_a$ farther off
# by a **margin** $\delta$:
#
# $$
# L = \operatorname*{mean}_{a,\,b} \; \max\big(0,\ \delta
#   + \lVert p_b - p_a \rVert^2 - \lVert p_b - e_a \rVert^2 \big).
# $$
#
# This is a *triplet loss*. Shape is of no use in lowering it, since both sides of a
# cell show the same mix of digits. Only the colour helps.


# %%
def triplet_loss(right, wrong, margin=0.3):
    """Take the embeddings of one cell's sides, each (n, features), to a loss."""
    near = (right[:, None] - right).square().sum(2)
    far = (right[:, None] - wrong).square().sum(2)
    return F.relu(margin + near - far).mean()


# %% tags=["nbval-check-output"]
right, wrong = torch.randn(2, 8, 3)
theirs = ml.objectives.pairwise_triplet(right, wrong, margin=0.3)
mismatch = abs(triplet_loss(right, wrong) - theirs)
claim("Our triplet loss equals the package's", mismatch, 0, 1e-5)

# %% [markdown]
# We train a copy of the network's encoder on that loss. Then we give it **even**
# digits, which it has never seen. Each dot is one image, in its own colour. The picture
# shows the two directions in which the vectors vary most.

# %%
cells = ml.discover.mistake_cells(partitions.values())
encoder = ml.discover.learn_embedding(network, cells, tofu.embedding, **common)

some = task.dev[::5]
points = {"even digits": ml.metrics.logits(encoder, some, device=device)}
ml.plots.show(
    ml.plots.embeddings(points, some.attributes["colour"]),
    alt="A scatter plot of embedded even digits. The dots form five separate "
    "clumps, one for each colour.",
)

# %% [markdown]
# The digits sort by colour, and their shapes are all but forgotten. The unstable
# feature has been transferred.
#
# ## T.1: cluster the target
#
# Within each class of the target, k-means finds clusters. A class and a cluster
# together make an **inferred group**. The validation data is assigned to the same
# clusters, so that we can select a checkpoint without true subgroups. The paper asks
# for two clusters. We ask for six, for a reason that [chapter
# 12](12_what_matters_in_tofu.ipynb) shows. Here are those of one class.

# %%
train, val = ml.discover.kmeans_clusters(
    encoder, [task.train, task.val], tofu.clusters, **common
)
label = train.class_names[1]
ml.plots.show(
    ml.plots.examples(train.shuffled().where(label=label)),
    alt="The six clusters of one class. The large ones are green, and each small "
    "one has one of the other colours.",
)

# %% [markdown]
# Each row is named by its class and its cluster. The large clusters have the usual
# colour, and the small ones have the others. These are the rare groups that Part I
# needed somebody to label. It does no harm that the usual colour is cut in two.
#
# ## T.2: train for the worst cluster
#
# Every step draws a batch from each inferred group, and descends on the highest of
# their losses. GroupDRO shifts its weights slowly. This is a *hard* maximum.


# %%
def worst_group_loss(losses, group):
    return max(losses[group == g].mean() for g in group.unique())


# %%
run = ml.fit(
    network, train, tofu.then, val=val, settings=recipe.settings, **common
)
oracle = ml.recipe("oracle", task).fit(task, **common)

models = {"erm": erm.model, "tofu": run.model, "oracle": oracle.model}
results = pd.Series({name: accuracy(m) for name, m in models.items()})
(100 * results).round(1).to_frame("test accuracy, %")

# %% [markdown]
# From worse than a guess to near the ceiling of 75%, with no colour label. The
# **oracle** runs step T.2 on the true groups, five colours in each class. It is a
# reference and not a bound, since some of its 25 groups are very small.
#
# `ml.TOFU` is the five steps in one call. It gives the very same model.

# %%
whole = ml.fit(
    network,
    task.train,
    tofu,  # an ml.TOFU(task.sources)
    val=task.val,
    settings=recipe.settings,
    **common,
)
print(whole.supervision, "| selected by", whole.selection)

# %% tags=["nbval-check-output"]
batch = train.batch(torch.arange(0, len(train), 3))
losses, objective = torch.rand(len(batch.y)), ml.objectives.WorstGroupLoss()
objective.setup(network, train)
ours = worst_group_loss(losses, batch.group)
mismatch = abs(ours - objective.reduce(losses, batch))
shares = (
    pd.Series(usual_colour(train).numpy())
    .groupby(train.group.numpy())
    .transform("mean")
)
mixed = shares.between(0.05, 0.95).mean()
apart = (whole.model.head.weight - run.model.head.weight).abs().max().item()
claim("Our hard maximum equals the package's", mismatch, 0, 1e-6)
claim("Few examples are in a mixed cluster", mixed, 0, 0.1)
claim("The steps and the one call give the same weights", apart, 0, 1e-6)
claim("TOFU's test accuracy", results["tofu"], 0.62, 0.74)
claim("It is near the oracle", results["oracle"] - results["tofu"], -0.03, 0.07)

# %% [markdown]
# ## The paper's table
#
# These are **stored** runs with seeds 0, 1 and 2, beside Table 2 of TOFU's paper. Both
# directions have the same settings. `balanced` and `dfr` are given the true colours,
# like the oracle.

# %%
if rerun:
    stored = ml.studies.run("colored-mnist", profile=profile, device=device)
else:
    stored = ml.results.load("colored-mnist")
stored = stored.assign(pair=stored["dataset"].str[14:].str.replace("-", "->"))
stored = stored.query("method in ('erm', 'tofu', 'oracle', 'balanced', 'dfr')")

paper = ml.results.published("tofu", table=2).query("dataset == 'MNIST'")
paper = paper.set_index(["setting", paper["method"].str.lower()])["value"]
table = ml.results.summarise(stored, ["average"], by=["pair", "method"])
table.assign(paper=paper).astype("string").fillna("")

# %% tags=["nbval-check-output"]
mean = table["average"].unstack()
claim("Stored: ERM, both ways", mean["erm"].max(), 8, 20)
claim("Stored: TOFU, both ways", mean["tofu"].min(), 66, 76)
claim(
    "Stored: the oracle's lead", (mean["oracle"] - mean["tofu"]).max(), 0, 2.5
)

# %% [markdown]
# Our figures are close to the paper's, in both directions. Balanced ERM with the true
# colours does about as well as TOFU without them. DFR trails, since it fits on
# validation groups of a handful of examples.
#
# The data is built as in the paper, at its sizes. Our network is far smaller, and
# trains with AdamW for a few hundred steps. We also had help that a real project would
# lack: the true colours guided our choice of settings, as [the methods
# page](../reference/methods.md#with-a-source-task) explains.
#
# ## When it fails
#
# - **The source must share the shortcut.** If it does not, TOFU clusters by something
#   else, and gives no warning. [Chapter 12](12_what_matters_in_tofu.ipynb) shows this.
# - **The source's classifiers must take the shortcut,** and make some mistakes. TOFU
#   learns whatever they rely on.
# - **The target needs some examples that go against the shortcut.** Clustering finds a
#   rare group, but cannot create one.
#
# If you can label the subgroups of even a few hundred examples, do, and try DFR. You
# will want those labels anyway, to find out whether any method has worked.
#
# ## Summary
#
# - One environment cannot show which feature is unstable. A related task with two can.
# - Within one label, a biased classifier's right and wrong answers differ by the bias.
# - A triplet loss turns that contrast into an embedding, which transfers.
# - Clusters in the embedding stand in for subgroups, in training and in selection.
#
# ## Check yourself
#
# <details><summary>1. Why does more training data not rescue ERM here?</summary>
#
# The colour is right 90% of the time, and the shape 75%. When they disagree, the best
# answer for the training distribution follows the colour. More data only confirms it.
#
# </details>
#
# <details><summary>2. Why does each classifier answer the other environment, and not
# its own?</summary>
#
# It may have memorised its own examples, and then makes no mistakes on them. And in the
# other environment the shortcut has another strength, so the mistakes are about it.
#
# </details>
#
# <details><summary>3. There are five colours. Why might two clusters be
# enough?</summary>
#
# Within one class, all that matters is whether the colour is the usual one. A model
# that follows the colour fails on the whole of a cluster that holds all the others.
#
# </details>
#
# ## Exercises
#
# **1. Write the paper's form of the loss.** Ours is the one in the authors' code. Their
# paper compares the *means* of three batches: two of right examples, and one of wrong
# ones. Use the two halves of `right`. An embedding that is the same for every example
# should get the margin as its loss.


# %% tags=["exercise"]
def mean_triplet(right, wrong, margin=0.3):
    """Return the loss, given embeddings of shape (n, features)."""


# %% tags=["solution"]
def mean_triplet(right, wrong, margin=0.3):
    """Return the loss, given embeddings of shape (n, features)."""
    first, second = (half.mean(0) for half in right.chunk(2))
    near = (first - second).square().sum()
    far = (first - wrong.mean(0)).square().sum()
    return F.relu(margin + near - far)


# %% tags=["check"]
assert abs(mean_triplet(torch.ones(4, 2), torch.ones(4, 2)) - 0.3) < 1e-6
theirs = ml.objectives.mean_triplet(right, wrong, margin=5)
assert abs(mean_triplet(right, wrong, margin=5) - theirs) < 1e-5
print("Correct.")

# %% [markdown]
# **2. Repaint the digits.** Does the model still use the colour at all? Return the
# share of images whose prediction changes when each is moved to the next colour. A
# colour is a channel, so `roll` will do it. Expect nearly all for ERM, and few for
# TOFU.


# %% tags=["exercise"]
def repainted(model, x):
    """Return a float, given images of shape (n, 5, 28, 28)."""


# %% tags=["solution"]
def repainted(model, x):
    """Return a float, given images of shape (n, 5, 28, 28)."""
    before, after = model(x).argmax(1), model(x.roll(1, dims=1)).argmax(1)
    return (before != after).float().mean().item()


# %% tags=["check"]
x = task.test.x[:]
assert repainted(lambda x: x.sum((2, 3)), x) == 1  # reads only the colour
assert repainted(lambda x: x.sum((1, 2)), x) == 0  # is blind to it
print("Correct.")
flips = pd.Series({name: repainted(m, x) for name, m in models.items()})
(100 * flips).round(1).to_frame("answers that change, %")

# %% [markdown]
# ## Further reading
#
# - Bao, Chang and Barzilay, [Learning Stable Classifiers by Transferring Unstable
#   Features](https://arxiv.org/abs/2106.07847), is the paper.
# - Their earlier [Predict then Interpolate](https://arxiv.org/abs/2105.12628)
#   introduced steps S.1 and S.2.
# - [The methods](../reference/methods.md) lists where this package departs from the
#   paper and from its authors' code.
