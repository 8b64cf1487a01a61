# %% [markdown]
# # 1. Right for the wrong reason
#
# **A model scores 99% on data that it has never seen. What could still be wrong?**
#
# In this chapter you will train such a model, and find the inputs on which it fails.
# You will learn to read a *group report*, to tell three kinds of average apart, and
# to judge how much a group of 100 examples can show.
#
# You need to know how a classifier is trained in PyTorch. The chapter takes about a
# minute on two CPU cores, and downloads nothing.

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
correlation = 0.98  # between being odd and carrying a zigzag

# %%
import modellens as ml
import numpy as np
import pandas as pd
import torch

claim = ml.notebook.start(globals(), profile="quick", correlation=0.98)
ml.notebook.resume_from(checkpoints)

# %% [markdown]
# ## Digits with a giveaway
#
# The task is to say whether a handwritten digit is even or odd. Some digits have a
# zigzag drawn across them. The zigzag has nothing to do with arithmetic, but look at
# the number of images in each row.

# %%
task = ml.data.mnist_correlation(correlation=correlation, profile=profile)
ml.plots.show(
    ml.plots.examples(task.train),
    alt="Four rows of digits: even and odd, clean and zigzagged. The rows of "
    "clean even and zigzagged odd digits stand for almost all the images.",
)

# %% [markdown]
# Three words will be used in one way throughout the book.
#
# - A **class** is what we want to predict: even or odd. An example's **label**
#   names its class.
# - A **subgroup** is a kind of input that should not affect the prediction: clean
#   or zigzag.
# - A **group** is one class in one subgroup. There are four, one in each row.
#
# Two groups are large and two are tiny. The rule "zigzag means odd" is therefore
# right for 99% of the training images, and it is far easier to learn than the shapes
# of ten digits. A rule like that is a **shortcut**: it works on the data at hand, for
# a reason that will not last.
#
# This data set is called MNIST-Correlation. Printing a task shows where it comes
# from, and the size of every group in every split.

# %%
task

# %% [markdown]
# The validation split is as lopsided as the training split. That is what happens
# when you collect data once and divide it at random. The test split is different: it
# shows each digit both with and without a zigzag. So does the development split,
# `dev`, on which this book chose its settings so as to leave the test split alone.
#
# ## Train as usual
#
# Ordinary training minimises the mean loss over the training examples. Its formal
# name is *empirical risk minimisation*, or **ERM**.
#
# A *recipe* holds a small convolutional network and the settings that suit this task.
# `fit` trains a copy of the network. From time to time it scores the validation
# data, and at the end it returns the best of those *checkpoints*. For now we act as
# if we had never heard of zigzags, and select by average accuracy.

# %%
recipe = ml.recipe("erm", task)
erm = ml.fit(
    recipe.network(task.train, seed=seed),
    task.train,
    ml.ERM(),
    val=task.val,
    settings=recipe.settings,
    select="average",
    seed=seed,
    device=device,
)
print(f"Validation accuracy: {erm.val_score:.1%}")

# %% [markdown]
# Many projects would stop here.
#
# ## Count by group
#
# The remedy for a misleading average is to stop averaging. Compute the accuracy in
# each group, and look at the lowest:
#
# $$
# \text{worst-group accuracy} = \min_{y,\,z}\; P(\hat{Y} = y \mid Y = y,\ Z = z).
# $$
#
# Here $Y$ is the label, $Z$ the subgroup and $\hat{Y}$ the prediction. In PyTorch:

# %%
test = task.test
predictions = ml.metrics.logits(erm.model, test, device=device).argmax(1)
right = (predictions == test.y).float()

by_group = torch.stack(
    [
        right[(test.y == y) & (test.z == z)].mean()
        for y in (0, 1)
        for z in (0, 1)
    ]
)
by_group

# %% [markdown]
# `evaluate` does the same, and adds names, counts and intervals. Compare the two
# middle rows with the two outer ones.

# %%
report = ml.evaluate(erm.model, test, train=task.train, device=device)
report

# %% tags=["nbval-check-output"]
mismatch = np.abs(report.table["accuracy"] - by_group.numpy()).max()
claim("Our four numbers equal the package's", mismatch, 0, 1e-6)
claim("The validation accuracy looks excellent", erm.val_score, 0.99, 1)
claim("Both common groups are nearly perfect", by_group[[0, 3]].min(), 0.99, 1)
claim("The worst group is far below them", report.worst, 0.45, 0.8)

# %% [markdown]
# The model is nearly perfect where the shortcut gives the right answer. It is much
# worse where the shortcut gives the wrong one, and worst on even digits with a
# zigzag. The **gap** of a class is the distance between its best and its worst
# subgroup. A model that ignored the zigzag would have gaps near zero.
#
# Are these simply hard digits? Below are the first few that the model gets wrong in
# its worst group, and the same digits in the other subgroup. Its answer is under
# each one.

# %%
label, subgroup = report.worst_group
wrong = test[right == 0].where(label=label, subgroup=subgroup)[:10]
other = 1 - test.subgroup_names.index(subgroup)
rows = {
    "mistakes": wrong,
    "the same digits": wrong.with_inputs(wrong.counterparts[:][:, other]),
}
figure = ml.plots.image_rows(
    {name: data.x[:] for name, data in rows.items()},
    captions={
        k: ml.metrics.predict(erm.model, v, device=device)
        for k, v in rows.items()
    },
)
ml.plots.show(
    figure,
    alt="Ten zigzagged even digits that the model calls odd, above the same "
    "digits without the zigzag, which it calls even.",
)

# %% [markdown]
# You can read them with ease, and so can the model once the zigzag is gone.
#
# ## Three averages
#
# The report gives three averages, and they disagree. Each is a weighted mean of the
# same four accuracies. Only the weights differ.
#
# | Average | A group's weight | The question that it answers |
# |---|---|---|
# | by training share | its share in training | What if the future is like the past? |
# | over examples | its share of this split | What did this split score? |
# | over groups | equal | What if all groups matter alike? |

# %%
shares = {
    "by training share": task.train.counts.flatten() / len(task.train),
    "over examples": test.counts.flatten() / len(test),
    "over groups": torch.full((4,), 1 / 4),
}
averages = pd.Series({k: float(w @ by_group) for k, w in shares.items()})
(100 * averages).round(1).to_frame("accuracy, %")

# %% tags=["nbval-check-output"]
theirs = [report.weighted, report.average, report.balanced]
spread = report.weighted - report.balanced
claim(
    "Our averages equal the package's", (averages - theirs).abs().max(), 0, 1e-6
)
claim("One model's averages are far apart", spread, 0.06, 0.2)

# %% [markdown]
# The last two nearly coincide, because the groups of this test split are almost
# equal in size. The first is far higher. Papers use all three, often under the one
# name "average accuracy", so find out which is meant before you compare two figures.
#
# ## Is the correlation to blame?
#
# Perhaps a zigzag just makes a digit hard to read. We can test that. Train again on
# data in which zigzags are just as common, but fall evenly on both classes. If the
# zigzag itself is the trouble, the zigzag groups will stay low. To save time, `short`
# cuts the recipe to 500 steps.

# %%
fair_task = ml.data.mnist_correlation(correlation=0.0, profile=profile)
fair = ml.studies.short(recipe).fit(fair_task, seed=seed, device=device)
fair_report = ml.evaluate(fair.model, test, device=device)

ml.plots.show(
    ml.plots.group_accuracy({"erm": report, "no correlation": fair_report}),
    alt="Accuracy in four groups. Trained on correlated data, the model dips "
    "in the two rare groups. Without the correlation, all four are high.",
)

# %% tags=["nbval-check-output"]
claim("Without the correlation, no group is weak", fair_report.worst, 0.965, 1)

# %% [markdown]
# The dip is gone, although this model trained for fewer steps. The network can read
# through a zigzag. Our first training set gave it almost no reason to.
#
# The paper that introduced this data set also found ERM failing. Its figures are below.
# It used a larger network and another optimiser, and it chose checkpoints by their
# worst group. Its model is weak on the common groups too, where ours is nearly perfect.

# %%
paper = ml.results.published("camel", table=2)
paper = paper.query("dataset == 'MNIST-Correlation' and method == 'ERM'")
groups = report.table[["label", "subgroup"]]
names = "acc_" + groups["label"] + "_" + groups["subgroup"]
groups.assign(
    ours=(100 * report.table["accuracy"]).round(1),
    paper=names.map(paper.set_index("metric")["value"]),
)

# %% [markdown]
# ## What a group of 100 can show
#
# Our test groups have thousands of examples. In practice the groups that matter most
# are the rare ones, and you will have few of them: our validation split has 100.
#
# To see what that costs, we draw 100 examples from the worst test group, measure the
# accuracy, and repeat. The model never changes. Look at the width of the histogram.

# %%
in_worst = (test.labels == label) & (test.subgroups == subgroup)
rng = np.random.default_rng(seed)
draws = rng.choice(right[in_worst].numpy(), size=(2000, 100)).mean(1)

figure, ax = ml.plots.new_figure(height=2.5)
ax.hist(100 * draws, np.arange(101) + 0.5, color=ml.plots.colour("erm"))
ax.axvline(100 * report.worst, color="black", label="the whole group")
ax.set(xlabel="Accuracy on 100 examples, %", ylabel="Draws", xlim=(0, 100))
ax.legend(frameon=False)
ml.plots.show(
    figure,
    alt="A bell-shaped histogram of accuracies measured on 100 examples. It is "
    "over twenty points wide.",
)

# %% tags=["nbval-check-output"]
low, high = np.quantile(draws, [0.025, 0.975])
claim("The middle 95% of draws span about 20 points", high - low, 0.14, 0.22)

# %% [markdown]
# A group of 100 is enough to show that something is badly wrong. It is not enough to
# rank two models that differ by a few points.
#
# That is why a report puts a 95% **interval** beside each accuracy: the range of true
# accuracies that could plausibly have given this count. It uses Wilson's formula,
# which stays sensible for small groups and for perfect scores. Here is the report on
# the validation split. Compare the widths of the intervals.

# %%
ml.evaluate(erm.model, task.val, device=device)

# %% [markdown]
# The evidence was in the validation data all along, in 200 of its 20,000 examples.
# The average drowned it.
#
# ## When a group report fails
#
# - **You must know the subgroups.** We knew to look for zigzags. A report says
#   nothing about a shortcut that nobody has thought of. Reading through a model's
#   mistakes, as we did above, is a good way to find candidates.
# - **A group may be empty.** Its accuracy is then unknown. The report leaves it out
#   and warns you, and the true worst group may be the one that you cannot see.
# - **Many small groups make the minimum too low.** The lowest of many noisy figures
#   is usually an unlucky one. Read the intervals along with it.
#
# A report does not need a PyTorch model. `ml.group_report(labels, predictions,
# subgroup=subgroups)` works on the predictions of anything, and [chapter
# 18](../photos/18_your_own_data.ipynb) does the same for a CSV file.
#
# ## Summary
#
# - ERM takes a shortcut when the shortcut fits nearly all of the training data.
# - Validation data from the same source has the same shortcut, so its average hides
#   the failure.
# - Report every group, with its count and interval. Quote the worst group, and say
#   which average you mean.
#
# [Chapter 2](02_looking_inside.ipynb) looks for the shortcut inside the network. If
# you would like to see it mended first, go to
# [chapter 6](../patching/06_camel.ipynb).
#
# ## Check yourself
#
# <details><summary>1. What would the rule "zigzag means odd" score on the validation
# split, on the test split, and on its worst group?</summary>
#
# 99% on the validation split, where 19,800 of 20,000 examples follow the rule. 50% on
# the test split, where every digit appears both ways. 0% on both rare groups.
#
# </details>
#
# <details><summary>2. Is the worst group always the smallest one?</summary>
#
# No. It is the one with the lowest accuracy. Here the two rare groups are equally
# small, and one does much worse than the other. A large group can also be the worst,
# if its examples are hard.
#
# </details>
#
# <details><summary>3. Would ten times as much validation data have raised the alarm?
# </summary>
#
# Not through the average, which would stay above 99% and only become more precise.
# It would narrow the intervals of the rare groups, but that helps only if you count
# by group.
#
# </details>
#
# ## Exercises
#
# Fill in the function, then run the check below the folded solution.
#
# **1. Write Wilson's interval.** For $k$ right answers out of $n$, and $z = 1.96$, its
# two ends are
#
# $$
# \frac{k + z^2/2 \;\pm\; z \sqrt{k (n - k) / n + z^2/4}}{n + z^2}.
# $$
#
# For 8 out of 10 you should get about 0.49 to 0.94. What do you get for 100 out of 100?


# %% tags=["exercise"]
def wilson(k, n):
    """Return the low and the high end of the 95% interval."""


# %% tags=["solution"]
def wilson(k, n):
    """Return the low and the high end of the 95% interval."""
    z = 1.96
    centre = k + z**2 / 2
    reach = z * (k * (n - k) / n + z**2 / 4) ** 0.5
    return (centre - reach) / (n + z**2), (centre + reach) / (n + z**2)


# %% tags=["check"]
for row in report.table.itertuples():
    assert np.allclose(
        wilson(row.correct, row.n), (row.low, row.high), atol=1e-4
    )
print("Correct. For 100 out of 100:", np.round(wilson(100, 100), 3))

# %% [markdown]
# **2. Split the groups further.** The worst group holds five different digits, and
# `test.attributes["digit"]` says which. Return a pandas Series of accuracies, indexed
# by digit and subgroup. It should have 20 entries. Is the lowest of them below the
# worst group's accuracy? Could it ever be above?


# %% tags=["exercise"]
def accuracy_by_digit(right, digits, subgroups):
    """Return the mean of `right` for each pair of digit and subgroup."""


# %% tags=["solution"]
def accuracy_by_digit(right, digits, subgroups):
    """Return the mean of `right` for each pair of digit and subgroup."""
    # A group's accuracy is a mean over its parts, so one part is at most that.
    return pd.Series(right).groupby([digits, subgroups]).mean()


# %% tags=["check"]
digits = test.attributes["digit"]
finer = accuracy_by_digit(right.numpy(), digits, test.subgroups)
assert len(finer) == 20
assert np.isclose(
    finer[4, "zigzag"], right[(digits == 4) & (test.z == 1).numpy()].mean()
)
digit, mark = finer.idxmin()
print(f"Correct. The weakest is {digit}, {mark}, at {finer.min():.1%}.")

# %% [markdown]
# ## Further reading
#
# - Goel, Gu, Li and Ré, [Model Patching](https://arxiv.org/abs/2008.06775), built
#   MNIST-Correlation. They call worst-group accuracy *robust accuracy*.
# - Geirhos and others,
#   [Shortcut Learning in Deep Neural Networks](https://arxiv.org/abs/2004.07780),
#   survey shortcuts across many fields.
# - Mu and Gilmer, [MNIST-C](https://arxiv.org/abs/1906.02337), is the source of the
#   zigzag.
