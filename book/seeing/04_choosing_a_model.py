# %% [markdown]
# # 4. Choosing a model
#
# **Training passes through many models, and we keep one. How much does that choice
# matter, and what must we know to make it well?**
#
# You will compare four rules for choosing a checkpoint, and see what each needs. You
# will measure how far the rule, the size of the validation groups and the seed each
# move a result.
#
# You need chapters [1](01_right_for_the_wrong_reason.ipynb) and
# [3](03_training_for_the_worst_group.ipynb). The chapter takes about two minutes on two
# CPU cores, and downloads nothing.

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
seed = 0  # the first of the seeds
device = "auto"
checkpoints = None  # a folder, from which an interrupted run resumes
n_seeds = 3
checks = 10  # checkpoints in a run

# %%
import modellens as ml
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

claim = ml.notebook.start(globals(), profile="quick", n_seeds=3, checks=10)
ml.notebook.resume_from(checkpoints)
task = ml.data.mnist_correlation(profile=profile)
val = task.val

# %% [markdown]
# ## The judges
#
# A **checkpoint** is the model as it stands at some step of training. **Model
# selection** scores each checkpoint on validation data and keeps the best. These are
# the judges. Note how few of them come from the groups that we worry about.

# %%
ml.plots.show(
    ml.plots.examples(val),
    alt="Validation digits in four groups. The two rare groups have 100 images "
    "each, and the two common ones 9,900.",
)

# %% [markdown]
# ## Four rules
#
# | Rule | Keeps the checkpoint with the best | Needs |
# |---|---|---|
# | `average` | accuracy over all examples | labels |
# | `worst-class` | accuracy on its worst class | labels |
# | `auroc` | area under the ROC curve | labels, and scores from the model |
# | `worst-group` | accuracy on its worst group | labels and **subgroups** |
#
# The *area under the ROC curve*, or AUROC, is the chance that a random odd digit gets a
# higher score for "odd" than a random even digit does. It ignores where the line
# between the classes is drawn. A fifth rule, `last`, keeps the final checkpoint and
# needs no validation data.


# %%
def scores(logits, data):
    right = (logits.argmax(1) == data.y).double()

    def worst(part):
        return min(right[part == p].mean().item() for p in part.unique())

    return {
        "average": right.mean().item(),
        "worst-class": worst(data.y),
        "auroc": roc_auc_score(data.y, logits[:, 1] - logits[:, 0]),
        "worst-group": worst(data.group),
    }


# %% [markdown]
# To compare the rules, we train once and keep the scores of every checkpoint. We also
# note how good each checkpoint really is: its worst-group accuracy on the development
# split, whose groups are large. No rule gets to see that figure. We use short runs of
# ERM and of GroupDRO, each with several seeds. Both get light regularisation, as they
# might before any tuning, so that their checkpoints differ.

# %%
truth = task.dev.balanced(1500)
rows, outputs = [], {}
# These values are for AdamW. The paper's SGD keeps its own.
light = {} if profile == "paper" else {"lr": 0.006, "weight_decay": 0.15}


def recipe(method):
    short = ml.studies.short(ml.recipe(method, task))
    return short.vary(checks=checks, **light)


def watch(method, seed):
    def note(step, model):
        logits = ml.metrics.logits(model, val, device=device)
        outputs[method, seed, step] = logits
        real = scores(ml.metrics.logits(model, truth, device=device), truth)
        where = {"method": method, "seed": seed, "step": step}
        rows.append(
            where | scores(logits, val) | {"truth": real["worst-group"]}
        )

    unselected = recipe(method).vary(select="last")
    unselected.fit(task, seed=seed, device=device, on_check=note)


for method in ("erm", "group-dro"):
    for each in range(seed, seed + n_seeds):
        watch(method, each)
scored = pd.DataFrame(rows).assign(last=lambda table: table["step"])

# %% [markdown]
# Here is one run of GroupDRO. Which of the validation curves moves with the truth?

# %%
run = scored.query("method == 'group-dro' and seed == @seed")
run = run.set_index("step")
lines = {"true worst group": run["truth"]}
lines |= {
    f"val {rule}": run[rule] for rule in ("worst-group", "average", "auroc")
}
ml.plots.show(
    ml.plots.curves(lines, "Score", percent=True),
    alt="Four curves over training. The validation worst group follows the true "
    "worst group. The validation average and AUROC stay high throughout.",
)

# %% [markdown]
# The worst validation group follows the truth, roughly. The average and AUROC are
# ruled by the two common groups, and so can rise while the truth falls.
#
# Selecting is now one line. Of checkpoints that tie, we take the latest. `fit` does the
# same when you give it `select=`, keeping only the best weights as it goes.


# %%
def select(run, rule):
    """Return the row of the best checkpoint of one run."""
    return run.loc[run[rule][::-1].idxmax()]


# %% tags=["nbval-check-output"]
ours = select(run, "worst-group")
theirs = recipe("group-dro").vary(select="worst-group")
theirs = theirs.fit(task, seed=seed, device=device)
claim(
    "We pick the same step as the package", abs(ours.name - theirs.step), 0, 0
)
claim(
    "With the same score", abs(ours["worst-group"] - theirs.val_score), 0, 1e-9
)

# %% [markdown]
# ## How far the rule moves a result
#
# We apply every rule to every run. The table gives the *true* worst-group accuracy of
# the chosen checkpoint, as a mean over seeds. The row `truth` selects by that figure
# itself. It is not a rule that you could use, but the ceiling for all rules.

# %%
rules = ["last", "average", "worst-class", "auroc", "worst-group", "truth"]
chosen = pd.DataFrame(
    {
        "method": method,
        "seed": s,
        "rule": rule,
        "worst": select(one, rule)["truth"],
    }
    for (method, s), one in scored.groupby(["method", "seed"])
    for rule in rules
)
by_rule = chosen.pivot_table("worst", "rule", "method").loc[rules]
(100 * by_rule).round(1)

# %% [markdown]
# In the figure, the lines are those means and the bands span the seeds. Compare how far
# a line moves with how wide its band is.

# %%
ml.plots.show(
    ml.plots.sweep(chosen, "rule", xlabel="Selection rule"),
    alt="True worst-group accuracy under six selection rules, for ERM and "
    "GroupDRO. GroupDRO is above ERM under every rule.",
)

# %% tags=["nbval-check-output"]
gain = by_rule.loc["worst-group"] - by_rule.loc["average"]
regret = by_rule.loc["truth"] - by_rule.loc["worst-group"]
lead = by_rule["group-dro"].drop("truth").min() - by_rule["erm"].max()
claim("For GroupDRO, worst-group beats average", gain["group-dro"], 0.03, 0.16)
claim("For ERM, it is no worse", gain["erm"], -0.01, 0.25)
claim("It comes near the ceiling", regret.max(), 0, 0.06)
claim("No rule lifts ERM to GroupDRO", lead, 0.1, 0.45)

# %% [markdown]
# The first four rules are nearly one rule: each ends up at or near the last checkpoint.
# Only `worst-group` finds the better models that came earlier, and it comes close to
# the ceiling. For GroupDRO, the rule is worth several points. But it cannot make up for
# the method: no checkpoint of ERM is any good.
#
# This has a consequence for reading papers. A method may be advertised as needing no
# subgroup labels, and then be selected by its worst validation group. Those labels are
# few, but they are labels. Every run in this package records what it saw in each split:

# %%
for rule in ("last", "average", "worst-group"):
    brief = recipe("erm").vary(select=rule, steps=1)
    print(f"ERM, by {rule}:", brief.fit(task, device=device).supervision)

# %% [markdown]
# ## How many validation labels?
#
# Our rare validation groups have 100 examples each. What if we could afford only 10?
# We draw that many examples from each group, with replacement, select on them, and
# repeat a few hundred times. We record the score that the winner *showed*, and its true
# one.

# %%
rng = torch.Generator().manual_seed(seed)
members, trials = val.group_rows(), []
for (method, s), one in scored.groupby(["method", "seed"]):
    logits = torch.stack([outputs[method, s, step] for step in one["step"]])
    right = (logits.argmax(2) == val.y).float()  # (checkpoints, examples)
    for size in (3, 10, 30, 100):
        draws = [
            g[torch.randint(len(g), (300, size), generator=rng)]
            for g in members
        ]
        # The worst group's score, for each checkpoint and draw.
        seen = right[:, torch.stack(draws)].mean(3).amin(1)
        winner = len(one) - 1 - seen.flip(0).argmax(0)
        figures = {
            "shown": seen.amax(0).mean().item(),
            "true": one["truth"].to_numpy()[winner].mean(),
        }
        trials += [
            {"method": method, "size": size, "score": name, "worst": value}
            for name, value in figures.items()
        ]
trials = pd.DataFrame(trials).query("method == 'group-dro'")

ml.plots.show(
    ml.plots.sweep(
        trials, "size", by="score", xlabel="Validation examples a group"
    ),
    alt="The shown and the true score of GroupDRO's chosen checkpoint. With tiny "
    "validation groups the shown score is far too high.",
)

# %% tags=["nbval-check-output"]
by_size = trials.pivot_table("worst", "size", "score")
flattery = by_size["shown"] - by_size["true"]
claim("With 3 a group, the winner's score flatters it", flattery[3], 0.03, 0.2)
claim("With 100, much less", flattery[3] - flattery[100], 0.02, 0.2)

# %% [markdown]
# With tiny groups, some checkpoint gets a perfect score by luck, and that is the one
# that wins. This is the *winner's curse*. The score that was used to choose a model is
# not a fair estimate of that model, which is why there is a separate test split.
#
# ## How far the seed moves a result
#
# The seed sets the first weights and the order of the batches. The data is the same
# for every seed. Here are the runs again, all selected by their worst group.

# %%
by_seed = chosen.query("rule == 'worst-group'").pivot_table(
    "worst", "seed", "method"
)
spread = by_seed.max() - by_seed.min()
(100 * pd.concat([by_seed, spread.to_frame("range").T])).round(1)

# %% tags=["nbval-check-output"]
swing = scored.groupby(["method", "seed"])["truth"].agg(
    lambda t: t.diff().abs().max()
)
claim(
    "The seed alone moves some result by a point or more",
    spread.max(),
    0.01,
    0.3,
)
claim("Neighbouring checkpoints can differ by far more", swing.max(), 0.1, 1)

# %% [markdown]
# Worst-group accuracy is a jumpy figure. A small shift of the line between the classes
# hardly touches the common groups, which lie far from it, but sweeps many rare examples
# across. A difference between two methods that is smaller than these ranges needs more
# seeds before it means anything. Fix your seeds beforehand, and report them all.
#
# ## When selection fails
#
# - **Near the top, it adds noise.** Groups of 100 cannot tell 97% from 98%. Among good
#   checkpoints, the rule may prefer a lucky early one to a better late one. That is why
#   several of this book's recipes check only at the end, and why their settings were
#   tuned on the larger development split.
# - **A group may be missing from validation.** Then no rule protects it.
# - **`worst-class` needs the weak group to be a large part of its class.** Here it is
#   1%, so that rule is nearly the same as `average`.
#
# ## Summary
#
# - The selection rule is part of the method. State it, and the labels that it needs.
# - Rules that ignore subgroups cannot see the rare groups.
# - A winner's validation score is too high, and more so with small groups.
# - Compare a difference with the spread over seeds before you believe it.
#
# ## Check yourself
#
# <details><summary>1. Why does the validation average prefer a checkpoint that uses the
# shortcut?</summary>
#
# The shortcut is right for 99% of the validation data. Using it mends a few mistakes in
# two huge groups, which outweighs many new mistakes in two tiny ones.
#
# </details>
#
# <details><summary>2. What AUROC does the pure shortcut get on the validation split?
# </summary>
#
# 0.99. In 98.01% of pairs the odd digit has the zigzag and the even one does not. In
# 1.98% they tie, which counts as a half.
#
# </details>
#
# <details><summary>3. You run ten seeds, and report the one with the best test score.
# What have you done?</summary>
#
# You have selected on the test split. The winner's curse now applies to your test
# score, and no data is left to correct it.
#
# </details>
#
# ## Exercises
#
# **1. Write a steadier rule.** The mean over groups uses all the rare examples, and not
# only those of one group, so it is less noisy than the minimum. Write it. For groups at
# 100%, 80%, 50% and 90% it is 0.8, whatever their sizes. The check then selects by it.


# %% tags=["exercise"]
def mean_group(logits, data):
    """Return the mean, over groups, of the accuracy."""


# %% tags=["solution"]
def mean_group(logits, data):
    """Return the mean, over groups, of the accuracy."""
    right = (logits.argmax(1) == data.y).double()
    return np.mean([right[rows].mean() for rows in data.group_rows()])


# %% tags=["check"]
final = outputs["erm", seed, scored["step"].max()]
expected = ml.group_report(val.y, final.argmax(1), subgroup=val.z).balanced
assert np.isclose(mean_group(final, val), expected)
scored["mean-group"] = [mean_group(each, val) for each in outputs.values()]
each_run = scored.groupby(["method", "seed"])
picked = each_run.apply(
    lambda one: select(one, "mean-group")["truth"], include_groups=False
)
print("Correct.")
(100 * picked.groupby("method").mean()).round(1).to_frame("true worst group, %")

# %% [markdown]
# **2. Plan a validation set.** An accuracy $p$, measured on $n$ examples, has a 95%
# interval of about $\pm 1.96 \sqrt{p (1 - p) / n}$. Return the smallest $n$ that gives
# a wanted margin. At 90%, a margin of 5 points needs 139. What does it take to tell 97%
# from 98%, with a margin of half a point?


# %% tags=["exercise"]
def examples_needed(p, margin):
    """Return a whole number."""


# %% tags=["solution"]
def examples_needed(p, margin):
    """Return a whole number."""
    return int(np.ceil(p * (1 - p) * (1.96 / margin) ** 2))


# %% tags=["check"]
assert examples_needed(0.9, 0.05) == 139
assert examples_needed(0.5, 0.1) == 97
print(
    f"Correct. It takes {examples_needed(0.975, 0.005):,} examples in each group."
)

# %% [markdown]
# ## Further reading
#
# - Gulrajani and Lopez-Paz, [In Search of Lost Domain
#   Generalization](https://arxiv.org/abs/2007.01434), argue that a method is incomplete
#   without its selection rule.
# - Idrissi and others, [Simple data balancing](https://arxiv.org/abs/2110.14503),
#   measure how much depends on subgroup labels in validation.
