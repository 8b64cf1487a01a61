# %% [markdown]
# # 3. Training for the worst group
#
# **If we know each training example's subgroup, what is the simplest thing that
# removes the shortcut?**
#
# You will use five methods that change how examples are drawn or weighed: balancing,
# SUBG, GroupDRO, SGDRO and DFR. You will see that they depend on regularisation. You
# will also work out why two well-known methods, IRM and CDAT, disappoint here.
#
# You need [chapter 1](01_right_for_the_wrong_reason.ipynb). The chapter takes about
# three minutes on two CPU cores, and downloads nothing.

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
rerun = False  # True repeats the stored three-seed study, in about 25 minutes

# %%
from dataclasses import replace

import modellens as ml
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

claim = ml.notebook.start(globals(), profile="quick", correlation=0.98)
ml.notebook.resume_from(checkpoints)
task = ml.data.mnist_correlation(correlation=correlation, profile=profile)
train = task.train
groups = [f"{y}, {z}" for y, z in train.count_table().stack().index]
reports = {}


def score(recipe):
    """Train a recipe, and report on the test split."""
    model = recipe.fit(task, seed=seed, device=device).model
    return ml.evaluate(model, task.test, device=device)


def table(*names):
    """Show the accuracy in every group, in percent, for some of the reports."""
    rows = {name: reports[name].table["accuracy"] for name in names}
    accuracy = pd.DataFrame(rows).set_axis(groups).T
    return (100 * accuracy.assign(worst=accuracy.min(axis=1))).round(1)


# %% [markdown]
# ## What a batch looks like
#
# The first row below is drawn at random from the training data, as ERM does. Try to
# find an even digit with a zigzag, or an odd one without. In the second row, every
# group has the same chance.

# %%
rng = torch.Generator().manual_seed(seed)
group_size = train.counts.flatten()[train.group]
uniform = torch.randint(len(train), (16,), generator=rng)
balanced = torch.multinomial(
    1 / group_size, 16, replacement=True, generator=rng
)
ml.plots.show(
    ml.plots.image_rows(
        {"uniform": train.x[uniform], "balanced": train.x[balanced]}
    ),
    alt="Two batches of digits. In the uniform one, only odd digits have zigzags. "
    "In the balanced one, zigzags fall on even and odd digits alike.",
)

# %% [markdown]
# In the second row the zigzag says nothing about the class. Every method in this
# chapter that works starts from that idea.
#
# ## Balancing
#
# There are two ways to balance.
#
# - **Balanced** ERM keeps all the data, and draws equally many examples from each
#   group for every batch. A rare example is seen about a hundred times as often as a
#   common one.
# - **SUBG** subsamples every group to the size of the smallest, once, and runs ERM on
#   what is left. Here it throws away 98% of the data.

# %%
for name in ("erm", "balanced", "subg"):
    reports[name] = score(ml.recipe(name, task))
table("erm", "balanced", "subg")

# %% tags=["nbval-check-output"]
claim("ERM fails on its worst group", reports["erm"].worst, 0.5, 0.82)
claim("Balancing mends most of that", reports["balanced"].worst, 0.91, 0.975)
claim("So does SUBG, from 400 examples", reports["subg"].worst, 0.89, 0.965)

# %% [markdown]
# Both close most of the gap, and both pay for it on the common groups. SUBG's result is
# worth a pause: 400 balanced examples give a far better worst group than 20,000
# lopsided ones.
#
# ## GroupDRO
#
# Balancing treats all groups alike, but some are harder than others. If the worst
# group is what we care about, we should minimise the worst group's loss:
#
# $$
# \min_\theta \; \max_g \; L_g(\theta).
# $$
#
# This is *group distributionally robust optimisation*, or **GroupDRO**. The maximum
# jumps from group to group between batches, so the algorithm uses a smooth stand-in. It
# keeps a weight $q_g$ for each group. At every step it raises the weights of groups
# whose loss is high, and descends on the weighted sum:
#
# $$
# \ell_g = L_g + \frac{C}{\sqrt{n_g}}, \qquad
# q_g \propto q_g \, e^{\eta \ell_g}, \qquad
# L = \sum_g q_g \ell_g .
# $$
#
# The step size $\eta$ sets how fast the weights move. The **adjustment** $C$ adds more
# to the loss of a group whose size $n_g$ is small. A small group's training loss
# flatters it, because its examples are soon learned by heart.


# %%
def group_dro_step(q, losses, group, sizes, step_size, adjustment):
    """Return the new weights, and the loss to descend on."""
    means = torch.stack([losses[group == g].mean() for g in range(len(q))])
    adjusted = means + adjustment / sizes.sqrt()
    q = q * (step_size * adjusted.detach()).exp()
    q = q / q.sum()
    return q, q @ adjusted


# %% tags=["nbval-check-output"]
batch = train.batch(torch.cat([rows[:2] for rows in train.group_rows()]))
objective = ml.objectives.GroupDROLoss(step_size=0.5, adjustment=3)
objective.setup(None, train)

q, sizes = torch.full((4,), 1 / 4), train.counts.flatten()
for _ in range(5):
    losses = torch.rand(len(batch.y), generator=rng)
    q, ours = group_dro_step(q, losses, batch.group, sizes, 0.5, 3)
    theirs = objective.reduce(losses, batch)
claim(
    "After five steps, our loss equals the package's",
    abs(ours - theirs),
    0,
    1e-5,
)

# %% [markdown]
# Let us watch the weights during a real run. For this we call the training loop
# directly, and read the objective at every check. Look for the groups that gain.

# %%
recipe = ml.recipe("group-dro", task)
objective, weights = recipe.method.objective(), {0: np.full(4, 1 / 4)}


def record(step, model):
    weights[step] = objective.log_weights.flatten().softmax(0).cpu().numpy()


settings = replace(ml.studies.short(recipe).settings, checks=12)
trainer = ml.Trainer(
    settings=settings, seed=seed, device=device, on_check=record
)
trainer.train(recipe.network(train, seed=seed), train, objective, "groups")

weights = pd.DataFrame(weights, index=groups).T
ml.plots.show(
    ml.plots.curves(dict(weights.items()), "Weight of the group"),
    alt="Four group weights over training. Those of the two rare groups rise, "
    "and those of the two common groups fall.",
)

# %% [markdown]
# Weight flows to the two rare groups. That is mostly the adjustment at work, since
# their training losses are soon the lowest of all.
#
# GroupDRO lets all groups compete for the weight, so one hard class can take all of it.
# **SGDRO**, from CAMEL's paper, holds the competition within each class, and gives each
# class a fixed share. Its aim is a small gap in every class.

# %%
for name in ("group-dro", "sgdro"):
    reports[name] = score(ml.recipe(name, task))
table("balanced", "group-dro", "sgdro")

# %% tags=["nbval-check-output"]
rare = weights.iloc[-1, [1, 2]].sum()
claim("The rare groups end with most of the weight", rare, 0.55, 0.9)
claim("GroupDRO's worst group", reports["group-dro"].worst, 0.92, 0.975)
claim("SGDRO's worst group", reports["sgdro"].worst, 0.92, 0.98)

# %% [markdown]
# The two are hard to tell apart here, where both classes are about equally hard.
#
# ## Regularisation does the work
#
# A network can fit 100 examples perfectly. Once it has, their loss is zero, and no
# weight on zero changes anything. The network is then free to use the shortcut for all
# the images that it has not memorised.
#
# The recipes above prevent that with strong weight decay. Here is GroupDRO without any,
# at its last checkpoint. Compare its accuracy on the rare groups in training and in
# testing.

# %%
loose = recipe.vary(weight_decay=0.0, select="last")
model = loose.fit(task, seed=seed, device=device).model
reports["no decay, train"] = ml.evaluate(model, train, device=device)
reports["no decay, test"] = ml.evaluate(model, task.test, device=device)
table("no decay, train", "no decay, test", "group-dro")

# %% tags=["nbval-check-output"]
on_train, on_test = reports["no decay, train"], reports["no decay, test"]
loss = reports["group-dro"].worst - on_test.worst
claim("Without decay, every training group is fitted", on_train.worst, 0.99, 1)
claim("But the worst test group drops", loss, 0.04, 0.25)

# %% [markdown]
# The training objective is met almost perfectly, and much of the benefit is gone. If a
# reweighting method does not work for you, regularise it harder or stop it sooner
# before you give it up.
#
# ## DFR: retrain only the last layer
#
# ERM's network does read digits; it just trusts the zigzag more. *Deep feature
# reweighting*, or **DFR**, keeps ERM's features, and fits a new last layer by logistic
# regression on balanced samples of the **validation** data. It needs no subgroup labels
# for the training data at all.

# %%
reports["dfr"] = score(ml.recipe("dfr", task))
table("erm", "dfr")

# %% tags=["nbval-check-output"]
claim(
    "A new last layer mends most of the failure",
    reports["dfr"].worst,
    0.89,
    0.965,
)

# %% [markdown]
# That is a large gain for so little work. It stops a little short of GroupDRO: a last
# layer can only use what the features hold, and these were learned with little reason
# to read through a zigzag.
#
# ## Two methods that disappoint
#
# **IRM**, *invariant risk minimisation*, splits the data into *environments*; here they
# are the two subgroups. It looks for features on which one classifier is best in every
# environment. In practice it adds a penalty that is zero if no environment's loss could
# be lowered by scaling the logits up or down.
#
# **CDAT**, *class-conditional domain-adversarial training*, adds an adversary that
# guesses the subgroup from the features, within each class. The network is trained to
# make the adversary fail.

# %%
for name in ("irm", "cdat"):
    reports[name] = score(ml.recipe(name, task))
table("erm", "irm", "cdat")

# %% [markdown]
# Both know the subgroups, and neither matches plain balancing. We can see why
# without training anything.
#
# Take the pure shortcut: a model that looks only at the zigzag, and is 99% sure of its
# answer. In each environment it is right 99% of the time, so its confidence is exactly
# right, and no scaling would help. **IRM has no objection to it.**
#
# Now take CDAT's adversary. Within the even class, 99% of images are clean. It can say
# "clean" without looking and have almost no loss, so **it has little to
# teach**.

# %%
share = train.counts / train.counts.sum(0)  # P(class | subgroup)
shortcut = train.with_inputs(share.log().T[train.z])  # the shortcut's logits
irm = ml.objectives.IRMLoss(weight=1)
irm.setup(None, shortcut)
everything = shortcut.batch(torch.arange(len(shortcut)))
losses = irm(torch.nn.Identity(), everything, ml.objectives.Step(0, 1))
penalty = losses["invariance"]

share = train.counts / train.counts.sum(1, keepdim=True)  # P(subgroup | class)
blind = F.nll_loss(share.log()[train.y], train.z)
print(f"IRM's penalty for the pure shortcut: {penalty:.6f}")
print(f"Loss of an adversary that never looks: {blind:.3f} (a coin has 0.693)")

# %% tags=["nbval-check-output"]
claim("IRM's worst group stays low", reports["irm"].worst, 0.5, 0.85)
claim(
    "CDAT's is better, but short of balancing", reports["cdat"].worst, 0.65, 0.9
)
claim("IRM does not penalise the shortcut", penalty, 0, 1e-6)
claim("A blind adversary has almost no loss", blind, 0.05, 0.06)

# %% [markdown]
# IRM was designed for environments in which a shortcut has *different strengths*. Ours
# are defined by the shortcut itself, which is a different thing.
#
# ## All of them, over three seeds
#
# One run can mislead. These **stored** runs use seeds 0, 1 and 2, at the default
# correlation. The crosses are from Table 2 of CAMEL's paper, which has the same data, a
# larger network and longer training.

# %%
if rerun:
    stored = ml.studies.run("mnist-correlation", profile=profile, device=device)
else:
    stored = ml.results.load("mnist-correlation")
order = ["erm", "irm", "cdat", "dfr", "subg", "balanced", "sgdro", "group-dro"]
stored = stored.set_index("method").loc[order].reset_index()

paper = ml.results.published("camel", table=2)
paper = paper.query("dataset == 'MNIST-Correlation' and metric == 'robust_acc'")
paper = paper.set_index("method")["value"].rename({"GDRO": "group-dro"})
ml.plots.show(
    ml.plots.seeds(stored, paper=dict(paper.rename(str.lower) / 100)),
    alt="Worst-group accuracy of eight methods over three seeds. ERM and IRM "
    "are near 70%, CDAT is near 83%, and the other five are above 90%.",
)

# %% tags=["nbval-check-output"]
mean = stored.groupby("method")["worst"].mean()
divide = mean[order[3:]].min() - mean[order[:3]].max()
claim(
    "Stored: the five that balance lead the three that do not",
    divide,
    0.05,
    0.2,
)
claim("Stored: none of them reaches 97%", mean.max(), 0.92, 0.97)

# %% [markdown]
# The order is the paper's, with one exception: given a strong adversary and a long run,
# our CDAT clearly beats ERM. It still trails every method that balances the groups. The
# differences among those five are small. [The results page](../reference/results.md)
# has every group's figure beside the paper's.
#
# ## When these methods fail
#
# None of them adds information. All that they know about zigzagged even digits comes
# from the same 100 images, and with fewer they do worse. With none, there is nothing to
# weigh. A mislabelled example in a rare group also does great harm, since it is given
# great weight. [Part II](../patching/05_translating_between_subgroups.ipynb) makes new
# examples instead.
#
# ## Summary
#
# - Balance the groups first. It is one line, and it gives most of the gain.
# - GroupDRO and SGDRO add a little by leaning on the weakest groups.
# - Reweighting needs strong regularisation or early stopping.
# - DFR needs subgroup labels only for the validation data.
# - A method can be sound and still not fit your problem. Ask whether the shortcut
#   satisfies its objective.
#
# ## Check yourself
#
# <details><summary>1. What does GroupDRO become if its step size is zero?</summary>
#
# Balanced ERM. The weights stay equal, and the batches are balanced. A comparison of
# GroupDRO with plain ERM therefore mixes two effects.
#
# </details>
#
# <details><summary>2. The adjustment is a constant, so it has no gradient. How can it
# change the model?</summary>
#
# It changes the weights $q$, which multiply the gradients of the groups' losses.
#
# </details>
#
# <details><summary>3. Why does DFR fit its last layer on validation data, and not on
# training data?</summary>
#
# The network has memorised the rare training examples. Their features look far better
# than those of new examples would, so a layer fitted on them would be misled.
#
# </details>
#
# ## Exercises
#
# **1. Balance by weighting.** In place of drawing rare examples more often, we can
# multiply their losses. Return a weight for each example, so that all groups have the
# same total and the mean weight is 1. Groups of 90 and 10 should get 5/9 and 5.


# %% tags=["exercise"]
def balancing_weights(group):
    """Return a weight for each entry of a tensor of group codes."""


# %% tags=["solution"]
def balancing_weights(group):
    """Return a weight for each entry of a tensor of group codes."""
    weights = 1 / group.bincount()[group]
    return weights / weights.mean()


# %% tags=["check"]
result = balancing_weights(torch.tensor([0] * 90 + [1] * 10))
assert torch.allclose(result[[0, -1]], torch.tensor([5 / 9, 5]))
print("Correct.")

# %% [markdown]
# **2. Rescue CDAT.** Its adversary had nothing to learn, because it hardly ever saw a
# rare group. Return a recipe for CDAT with balanced batches (`sampling="groups"`) and
# the settings of the `balanced` recipe. Its worst group should rise above 90%.
# Which baseline must it beat before you credit the adversary?


# %% tags=["exercise"]
def balanced_cdat():
    """Return an ml.Recipe."""


# %% tags=["solution"]
def balanced_cdat():
    """Return an ml.Recipe."""
    # It must beat balanced ERM, which is this recipe without the adversary.
    return replace(
        ml.recipe("balanced", task), method=ml.CDAT(sampling="groups")
    )


# %% tags=["check"]
mine = balanced_cdat()
assert isinstance(mine.method, ml.CDAT)
assert mine.method.sampling == "groups"
assert mine.settings == ml.recipe("balanced", task).settings
reports["balanced cdat"] = score(mine)
table("cdat", "balanced cdat", "balanced")

# %% [markdown]
# ## Further reading
#
# - Sagawa, Koh, Hashimoto and Liang, [GroupDRO](https://arxiv.org/abs/1911.08731), show
#   the need for regularisation.
# - Idrissi and others, [Simple data balancing](https://arxiv.org/abs/2110.14503), make
#   the case for SUBG.
# - Kirichenko, Izmailov and Wilson, [Last layer
#   re-training](https://arxiv.org/abs/2204.02937), introduce DFR.
# - Arjovsky and others, [Invariant Risk
#   Minimization](https://arxiv.org/abs/1907.02893).
