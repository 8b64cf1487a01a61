# %% [markdown]
# # 2. Looking inside
#
# **A group report says that a model fails. Can we show that the zigzag is the reason?**
#
# You will measure a model's reliance on a subgroup in three ways: by changing the
# input, by probing the features, and by mapping where the model looks. Each answers a
# different question.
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
methods = "erm,group-dro,camel"  # any names that `modellens compare` knows
rerun = False  # True repeats the stored three-seed study, in about 25 minutes

# %%
import math

import modellens as ml
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

claim = ml.notebook.start(
    globals(), profile="quick", methods="erm,group-dro,camel"
)
ml.notebook.resume_from(checkpoints)
task = ml.data.mnist_correlation(profile=profile)
test = task.test

# %% [markdown]
# ## One digit, two ways
#
# The surest way to find a cause is to change one thing and keep the rest. Our data
# allows that. For every test digit we have its **true counterparts**: the same digit
# in each subgroup.

# %%
shown = test.where(subgroup="zigzag").balanced(5, seed=1)
pairs = shown.counterparts[:]  # (n, 2 subgroups, 1, 28, 28)
ml.plots.show(
    ml.plots.image_rows({"clean": pairs[:, 0], "zigzag": pairs[:, 1]}),
    alt="Ten digits, five even and five odd, each clean and with a zigzag.",
)

# %% [markdown]
# We need models to look inside. One is trained by ERM. The others are trained to resist
# the shortcut: by GroupDRO, which [chapter 3](03_training_for_the_worst_group.ipynb)
# explains, and by CAMEL, from [chapter 6](../patching/06_camel.ipynb). For now, treat
# them as a fairly good model and a very good one.

# %%
models = {
    name: ml.recipe(name, task).fit(task, seed=seed, device=device).model
    for name in methods.split(",")
}
first, *_, last = models


def measure(function):
    """Apply a function to every model."""
    return pd.Series({name: function(model) for name, model in models.items()})


results = pd.DataFrame(
    {
        "worst group": measure(
            lambda m: ml.evaluate(m, test, device=device).worst
        )
    }
)
results.round(3)

# %% [markdown]
# ## Does the answer change?
#
# The **flip rate** is the share of examples whose predicted class changes between
# counterparts. It needs no labels.


# %%
@torch.no_grad()
def flip_rate(model, pairs):
    clean, marked = model(pairs[:, 0]), model(pairs[:, 1])
    return (clean.argmax(1) != marked.argmax(1)).float().mean().item()


results["flip rate"] = measure(
    lambda m: ml.metrics.flip_rate(m, test, device=device)
)
results.round(3)

# %% [markdown]
# A flip is all or nothing. To see more, we plot each digit's *log-odds* of being odd:
# the difference of the two logits. A model that ignored the zigzag would put every
# digit on the diagonal. The shaded quadrants are flips.

# %%
some = test.where(subgroup="clean").balanced(300)
figure, axes = ml.plots.new_figure(len(models), height=2.7, squeeze=False)
for ax, (name, model) in zip(axes[0], models.items(), strict=True):
    odds = ml.metrics.version_logits(
        model, some.counterparts[:], device=device
    ).diff()[..., 0]
    reach = 1.05 * odds.abs().max().item()
    ax.fill_between([-reach, 0], 0, reach, color="0.93")
    ax.fill_between([0, reach], -reach, 0, color="0.93")
    ax.scatter(*odds.T, s=4, color=ml.plots.colour(name))
    ax.axline((0, 0), slope=1, color="black", lw=0.8)
    ax.set(title=name, xlabel="Log-odds, clean", aspect="equal")
    ax.set(xlim=(-reach, reach), ylim=(-reach, reach))
axes[0, 0].set_ylabel("Log-odds, zigzag")
ml.plots.show(
    figure,
    alt="Three scatter plots of a digit's score with a zigzag against its score "
    "without. ERM's points lie far above the diagonal, and CAMEL's along it.",
)

# %% tags=["nbval-check-output"]
ours = flip_rate(models[first], some.counterparts[:])
mismatch = abs(ours - ml.metrics.flip_rate(models[first], some, device=device))
flips = results["flip rate"]
claim("Our flip rate equals the package's", mismatch, 0, 1e-6)
claim("ERM changes its answer for many digits", flips[first], 0.12, 0.35)
claim("CAMEL changes it for very few", flips[last], 0, 0.018)

# %% [markdown]
# ERM's whole cloud is lifted off the diagonal. The zigzag pushes *every* digit towards
# "odd", including those whose answer does not flip. The other two clouds follow the
# diagonal, and CAMEL's follows it most closely.
#
# ## Do the features know?
#
# Real data has no true counterparts. We can still ask what a model *knows*. Its
# **features**, $\phi$, are the numbers that its last layer reads. If the subgroup can
# be guessed from them, the model has kept that information.
#
# The guesser is a small classifier called a **probe**. We fit one for each class. A
# probe for all classes at once could cheat: in the training data, knowing the class
# almost gives the subgroup away.
#
# *Mutual information* turns the probe's success into a number:
#
# $$
# I(\phi; Z \mid Y) \;\ge\; H(Z \mid Y) - \text{the probe's cross-entropy}.
# $$
#
# $H(Z \mid Y)$ is the cross-entropy of guessing without the features. With two equally
# common subgroups, it is $\log 2 = 0.69$ *nats*, the unit that goes with natural
# logarithms. So the estimate is 0.69 if the probe is always right, and 0 if it learns
# nothing. The probe must be scored on examples that it was not fitted on.


# %%
def information(phi, data):
    losses = []
    for y in range(data.n_classes):
        clean, marked = (phi[(data.y == y) & (data.z == z)] for z in (0, 1))
        halves = [
            torch.cat(pair).numpy()
            for pair in zip(clean.chunk(2), marked.chunk(2), strict=True)
        ]
        z = np.repeat([0, 1], len(clean) // 2)
        for fitted, scored in (halves, halves[::-1]):
            probe = make_pipeline(
                StandardScaler(), LogisticRegression(max_iter=1000)
            )
            losses.append(
                log_loss(z, probe.fit(fitted, z).predict_proba(scored))
            )
    return math.log(2) - np.mean(losses)


# %% [markdown]
# We estimate the information in the features, and also in the model's *output*: the one
# number, its log-odds, on which the answer rests.

# %%
sample = test.balanced(min(2000, int(test.counts.min()) // 2 * 2))
results["in features"] = measure(
    lambda m: ml.metrics.mutual_information(
        m, test, examples=len(sample) // 4, device=device
    )
)
results["in output"] = measure(
    lambda m: information(
        ml.metrics.logits(m, sample, device=device).diff().double(), sample
    )
)
results.round(3)

# %% tags=["nbval-check-output"]
ours = information(
    ml.metrics.features(models[first], sample, device=device).double(), sample
)
inside, out = results["in features"], results["in output"]
claim("Our estimate equals the package's", abs(ours - inside[first]), 0, 1e-3)
claim("ERM's features give the subgroup away", inside[first], 0.6, 0.7)
claim("CAMEL's hold next to nothing", inside[last], -0.04, 0.06)
claim("Nor does its output", out[last], -0.01, 0.02)

# %% [markdown]
# ERM's features give the subgroup away almost completely, and much of that reaches its
# output. GroupDRO's keep a little. In CAMEL's, the probe finds nothing at all. Its
# training never mentions features, but what the answer must not depend on is of no use,
# and weight decay removes it.
#
# Here is the estimate for more methods, from **stored** runs with three seeds. The
# crosses are from Table 3 of CAMEL's paper, whose network is larger and trains longer.

# %%
if rerun:
    stored = ml.studies.run("mnist-correlation", profile=profile, device=device)
else:
    stored = ml.results.load("mnist-correlation")
order = ["erm", "irm", "cdat", "dfr", "balanced", "group-dro"]
order += ["camel-cyclegan", "camel", "camel-counterparts"]
stored = stored.set_index("method").loc[order].reset_index()

paper = ml.results.published("camel", table=3).set_index("method")["value"]
paper = paper.rename({"GDRO": "group-dro", "CAMEL": "camel-cyclegan"})
ml.plots.show(
    ml.plots.seeds(stored, "information", paper=dict(paper.rename(str.lower))),
    alt="Subgroup information in the features of nine methods. It is near its "
    "maximum for ERM, IRM and DFR, and lowest for the CAMEL variants.",
)

# %% tags=["nbval-check-output"]
mean = stored.groupby("method")[["information", "flip_rate"]].mean()
known, acted_on = mean["information"], mean["flip_rate"]
claim("Stored: CAMEL's information", known["camel"], -0.04, 0.1)
claim(
    "Stored: GroupDRO has more", known["group-dro"] - known["camel"], 0.05, 0.3
)
claim("Stored: DFR's features know the subgroup", known["dfr"], 0.6, 0.7)
claim(
    "Stored: yet it flips less than ERM",
    acted_on["dfr"] / acted_on["erm"],
    0,
    0.5,
)

# %% [markdown]
# The order is the paper's: ERM, then GroupDRO, then CAMEL near zero. Our GroupDRO keeps
# less than theirs does. It trains with strong weight decay, which wears away any
# feature that does not help on balanced batches. An estimate a little below zero means
# that the probe found nothing.
#
# Look at DFR, a method that keeps ERM's features and refits only the last layer. Its
# features give the subgroup away as fully as ERM's do, yet its answers flip far less
# often. **Knowing is not the same as using.**
#
# ## Where does it look?
#
# **Grad-CAM** draws a map of the evidence for a class. Take the output of a
# convolution: a stack of maps $A^c$, one for each channel. Weigh each by how much the
# class's logit $s$ grows with it, add them up, and keep what is positive:
#
# $$
# \text{map} = \max\Big(0,\ \sum_c \alpha_c A^c\Big), \qquad
# \alpha_c = \text{mean over positions of } \frac{\partial s}{\partial A^c}.
# $$
#
# The usual choice is the last convolution. Ours has only 3 by 3 positions, so we use
# the first block, which has 12 by 12.


# %%
def grad_cam(model, x, target):
    first_block, *rest = model.encoder[0]
    maps = first_block(x)
    later = torch.nn.Sequential(*rest, *model.encoder[1:], model.head)
    (gradient,) = torch.autograd.grad(later(maps)[:, target].sum(), maps)
    alpha = gradient.mean((2, 3), keepdim=True)
    heat = F.relu((alpha * maps).sum(1, keepdim=True)).detach()
    heat = F.interpolate(heat, x.shape[2:], mode="bilinear")[:, 0]
    heat = heat - heat.amin((1, 2), keepdim=True)
    return heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-12)


# %% [markdown]
# These are the maps of evidence for "odd", on odd digits with a zigzag. Bright means
# more. See whether the brightness follows the zigzag or the digit.

# %%
odd = test.where(label="odd", subgroup="zigzag")[:500]
x = odd.x[:]
heat = {
    name: ml.metrics.grad_cam(model, x, target=1, layer=model.encoder[0][0])
    for name, model in models.items()
}
rows = dict.fromkeys(["input", *models], x[:10])
ml.plots.show(
    ml.plots.image_rows(rows, heat=heat),
    alt="Ten zigzagged odd digits with heat maps. ERM's heat is partly on the "
    "zigzag, and CAMEL's mostly on the digit.",
)

# %% [markdown]
# Ten pictures can be made to show anything, so we also count. We know which pixels
# belong to the zigzag alone. What share of a map's heat falls on them?

# %%
on_zigzag = (x - odd.counterparts[:][:, 0])[:, 0] > 0.25
results["heat on zigzag"] = {
    name: ((maps * on_zigzag).sum() / maps.sum()).item()
    for name, maps in heat.items()
}
print(f"The zigzag covers {on_zigzag.float().mean():.1%} of the pixels.")
results.round(3)

# %% tags=["nbval-check-output"]
mismatch = (grad_cam(models[first], x, target=1) - heat[first]).abs().max()
share = results["heat on zigzag"]
claim("Our maps equal the package's", mismatch, 0, 1e-3)
claim(
    "ERM puts more heat on the zigzag than CAMEL",
    share[first] / share[last],
    1.2,
    20,
)

# %% [markdown]
# ERM puts clearly more of its heat on the zigzag than the zigzag's size would give
# it by chance. CAMEL puts about that much. But notice how weak this evidence is.
# The maps are blurred, most of ERM's heat is elsewhere, and from the pictures alone you
# could not have ranked the three models. The flip rate told them apart at a glance.
#
# ## When these tools fail
#
# | Tool | Needs | Shows | Misleads when |
# |---|---|---|---|
# | Flip rate | true counterparts | what the model *uses* | the model is constant |
# | Probe | subgroup labels | what it *knows* | the probe is too weak |
# | Grad-CAM | nothing | *where* it looks | the shortcut has no one place |
#
# A low estimate of information proves little, because a stronger probe might find more.
# And none of the three replaces the group report: a model that always says "even" has
# no flips and no information. Use Grad-CAM to get a suspicion, and counterparts or a
# group report to test it.
#
# ## Summary
#
# - Changing only the subgroup is the most direct test of reliance on it.
# - A probe gives a lower bound on what the features know. Fit it within each class, on
#   balanced groups, and score it on other examples.
# - A model can know the subgroup and not use it.
# - A heat map suggests; a count over many images decides.
#
# ## Check yourself
#
# <details><summary>1. A model's flip rate is 20%. What does that tell you about its
# accuracy on our test split?</summary>
#
# It is at most 90%. With two classes, exactly one image of a pair that flips is wrong.
#
# </details>
#
# <details><summary>2. Why not estimate the information on the validation split as it
# stands?</summary>
#
# There, $H(Z \mid Y)$ is only 0.056, because the class nearly gives the subgroup. No
# model could score above that, so all would look innocent.
#
# </details>
#
# <details><summary>3. Can the estimate be negative, when information cannot?</summary>
#
# Yes. A probe that fits noise does worse on new examples than a blind guess. The
# estimate is a lower bound, so read a small negative value as zero.
#
# </details>
#
# ## Exercises
#
# **1. Measure the push.** Return the mean amount by which a zigzag raises a model's
# log-odds of "odd". It is the height of a cloud above its diagonal, in the first plot.
# For a model that counts white pixels as evidence for "odd", it should be about 37.


# %% tags=["exercise"]
def push(model, pairs):
    """Return a float, given counterparts of shape (n, 2, 1, 28, 28)."""


# %% tags=["solution"]
def push(model, pairs):
    """Return a float, given counterparts of shape (n, 2, 1, 28, 28)."""
    odds = ml.metrics.version_logits(model, pairs, device=device).diff(dim=2)
    return odds.diff(dim=1).mean().item()


# %% tags=["check"]
counter = ml.models.linear(test)
counter.head.weight.data = torch.stack([torch.zeros(784), torch.ones(784)])
ink = some.counterparts[:].sum((2, 3, 4)).diff().mean()
assert abs(push(counter, some.counterparts[:]) - ink) < 0.01
print("Correct.")
measure(lambda m: push(m, some.counterparts[:])).round(2).to_frame("push")

# %% [markdown]
# **2. Find the baseline.** Is information in the features something that training puts
# in, or fails to take out? Return the estimate for a network that has never been
# trained. Guess first. You should get a value between CAMEL's and ERM's.


# %% tags=["exercise"]
def untrained_information():
    """Return the estimate for a new ml.models.small_cnn, on the test split."""


# %% tags=["solution"]
def untrained_information():
    """Return the estimate for a new ml.models.small_cnn, on the test split."""
    # Random features keep a little. ERM adds to it, and CAMEL takes it away.
    return ml.metrics.mutual_information(
        ml.models.small_cnn(task.train), test, device=device
    )


# %% tags=["check"]
value = untrained_information()
assert value < math.log(2)
assert value > 0.03 or profile == "smoke"  # too few examples for a probe
print(f"Correct: {value:.2f} nats.")

# %% [markdown]
# ## Further reading
#
# - Goel, Gu, Li and Ré, [Model Patching](https://arxiv.org/abs/2008.06775), give the
#   estimate of information. [Chapter 7](../patching/07_why_it_works.ipynb) shows why it
#   is a lower bound.
# - Selvaraju and others, [Grad-CAM](https://arxiv.org/abs/1610.02391).
# - Adebayo and others, [Sanity Checks for Saliency
#   Maps](https://arxiv.org/abs/1810.03292), test how far such maps can be trusted.
