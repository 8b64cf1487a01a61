# %% [markdown]
# # 16. Skin lesions
#
# **What if the group on which a model fails has no examples at all?**
#
# You will meet a model that looks good in every group that can be measured, and is
# dangerous in the one that cannot. You will build that group yourself, patch the model,
# and compare two ways to choose a checkpoint.
#
# > **This is no clinical tool.** The patches are drawn, the images are tiny, and
# > nothing here has been validated on patients. Do not use it to judge anybody's skin.
#
# You need chapters [5](../patching/05_translating_between_subgroups.ipynb) and
# [6](../patching/06_camel.ipynb). The chapter takes about three minutes on two CPU
# cores. It **downloads** ResNet-18 (47 MB). You have to [get the images
# yourself](../reference/data.md), and the next cells stop if they are absent.

# %% tags=["parameters"]
profile = "quick"  # or "smoke", for a test; or "paper", for a GPU
seed = 0
device = "auto"
specificity = 0.8  # the share of benign lesions that the test must pass
rerun = False  # True repeats the stored three-seed study, in about 10 minutes

# %%
import warnings

import modellens as ml
import pandas as pd
import torch

task = ml.data.skin_lesions(profile=profile)
images = len(task.train)  # the claims are for the sample that this page shows
claim = ml.notebook.start(
    globals(), profile="quick", specificity=0.8, images=2201
)
book, common = ml.recipes(task), {"seed": seed, "device": device}
warnings.filterwarnings("ignore", "These groups have no examples")  # we know
task

# %% [markdown]
# ## An empty group
#
# A *lesion* is a mark on the skin. It is *benign* if it is harmless, and *malignant* if
# it is a cancer or on the way to one. In the ISIC archive, which CAMEL's paper uses,
# one study photographed children's moles beside a coloured sticking patch. All of those
# moles were benign. So nearly half the benign images show a patch, and no malignant
# image does.
#
# This page was run on a **stand-in**: real lesions from HAM10000, with patches that the
# package draws on 48% of the benign ones. There are only three rows to show.

# %% tags=["shows-data"]
ml.plots.show(
    ml.plots.examples(task.train, 8),
    alt="Three rows of lesions: benign, benign beside a coloured patch, and malignant.",
)

# %% [markdown]
# As in [chapter 15](15_waterbirds.ipynb), we train a linear head on a frozen backbone,
# here ResNet-18. The report shows a dash for the empty group. It is missing, which is
# neither 0% nor 100%.

# %%
runs = {
    k: book[k].fit(task, **common)
    for k in ("erm", "balanced", "group-dro", "dfr")
}
ml.evaluate(runs["erm"].model, task.test, device=device)

# %% [markdown]
# Nothing here is alarming. The **AUROC** is the chance that a random malignant image
# scores higher than a random benign one, and 0.9 would please many a reviewer. The only
# clue is that benign lesions are *easier* with a patch. A patch says nothing about
# skin.
#
# ## Build the missing group
#
# One day a clinic will put a patch beside a melanoma. We need not wait for that day: we
# can paste patches on the malignant test images. That is a **probe**.
#
# A screening test is judged at a threshold. Its **specificity** is the share of benign
# lesions that it passes, and its **sensitivity** the share of malignant ones that it
# catches. We set each model's threshold for 80% specificity on validation data, so that
# none can buy sensitivity by raising more alarms.

# %%
malignant = task.test.where(label="malignant")
pasted = ml.data.with_patches(malignant)


def score(model, data):
    logits = ml.metrics.logits(model, data, device=device)
    return logits[:, 1] - logits[:, 0]


def sensitivity(model, data):
    benign = score(model, task.val.where(label="benign"))
    threshold = benign.quantile(specificity)
    return (score(model, data) > threshold).float().mean().item()


# %%
def probe(names):
    options = {"specificity": specificity, "device": device}
    rows = {
        k: ml.metrics.patch_probe(runs[k].model, task.val, task.test, **options)
        for k in names
    }
    return pd.DataFrame(rows).T.eval("lost = sensitivity - pasted")


table = probe(runs)
(100 * table).round(1)

# %% tags=["nbval-check-output"]
ours = sensitivity(runs["erm"].model, pasted)
claim("Our probe equals the package's", ours - table["pasted"]["erm"], 0, 0)
claim("ERM's sensitivity", table["sensitivity"]["erm"], 0.8, 0.97)
claim("It loses most of that to a patch", table["lost"]["erm"], 0.45, 0.85)
claim("Every baseline loses much", table["lost"].min(), 0.25, 0.7)

# %% [markdown]
# With a patch in the picture, ERM misses most of the cancers that it would have caught.
# GroupDRO helps a little, and balancing and DFR not at all. To weigh a group, they need
# examples of it. "A patch means benign" has no counter-example in any split.
#
# `plain_auroc` is the AUROC on images without a patch. It is lower than the one in the
# report, because the shortcut flatters that one.
#
# ## Translators that learn from benign images
#
# The benign class has both subgroups, so a translator can learn from it. The paper
# trains a CycleGAN on benign images and translates only those. Malignant images are
# their own copies, and add nothing to the consistency loss.
#
# We also try a **variant**. An *opaque* transplant learns from the same benign images
# which pixels are patch, and lifts those off. It then pastes them on any image,
# malignant ones included. This assumes that a patch does not change a diagnosis, which
# we know and the data does not. Look at the last two columns.

# %%
translators = {
    name: book[name].translator.fit(task.train, **common)
    for name in ("camel-cyclegan", "camel")
}

# %% tags=["shows-data"]
sample = task.val.balanced(4, seed=seed)[2:10]
other = torch.arange(len(sample)), 1 - sample.z
rows = {t.name: t.copies(sample, **common)[other] for t in translators.values()}
ml.plots.show(
    ml.plots.image_rows(
        {"original": sample.x[:], **rows},
        captions={"transplant": sample.labels},
    ),
    alt="Eight lesions and their copies in the other subgroup. The CycleGAN leaves "
    "malignant ones alone. The transplant gives them a patch.",
)

# %% [markdown]
# The CycleGAN greys a patch over, and hardly ever adds one, for the reason of chapter
# 5. It leaves the malignant images as they are. The transplant takes a patch off, but
# for its rim, and lays a real one on any image. Now we train on those copies. In the
# figure, a long line is a model that a patch can fool.

# %%
for name in translators:
    runs[name] = book[name].fit(task, **common)
table = probe(runs)

figure, ax = ml.plots.new_figure()
for name, row in table.iterrows():
    ends = 100 * row[["sensitivity", "pasted"]]
    ax.plot(ends, [name] * 2, color=ml.plots.colour(name))
    ax.plot(
        ends["sensitivity"], name, "o", color=ml.plots.colour(name), mfc="w"
    )
    ax.plot(ends["pasted"], name, "o", color=ml.plots.colour(name))
ax.set(
    xlabel="Sensitivity, %: without a patch (hollow) and with one (solid)",
    xlim=(0, 100),
)
ax.invert_yaxis()
ml.plots.show(
    figure,
    alt="A line for each method, from its sensitivity without a patch to that with "
    "one. All are long but that of CAMEL with the transplant.",
)

# %% tags=["nbval-check-output"]
lost, auroc = table["lost"] / table["lost"]["erm"], table["plain_auroc"]
claim("CAMEL's loss, as a share of ERM's", lost["camel"], 0, 0.5)
claim("With the CycleGAN", lost["camel-cyclegan"], 0.4, 0.95)
claim("AUROC without patches holds", auroc["camel"] - auroc["erm"], -0.01, 0.04)

# %% [markdown]
# With the transplant, most of the loss is gone, and the model tells patch-free lesions
# apart no worse than before. The paper's way, with a small CycleGAN and no malignant
# copies, does little more than GroupDRO.
#
# CAMEL's hollow dot lies a little to the left of ERM's. That is not a loss of skill.
# ERM passes every benign lesion that has a patch for free, which lets it set a lower
# threshold for the same specificity.
#
# The paper's Figure 1 looks at this with Grad-CAM. Each map shows the evidence
# for "benign" in a malignant image with a pasted patch. Under each is the answer.

# %%
probed = pasted[:64]
maps = {
    name: ml.metrics.grad_cam(runs[name].model, probed.x[:], target=0)
    for name in ("erm", "camel")
}

# %% tags=["shows-data"]
answers = {k: runs[k].predict(probed[:8], device=device) for k in maps}
ml.plots.show(
    ml.plots.image_rows(
        dict.fromkeys(["pasted", *maps], probed.x[:8]),
        heat={name: heat[:8] for name, heat in maps.items()},
        captions=answers,
    ),
    alt="Eight malignant lesions with a patch. Both maps mostly lie on the patch, but "
    "ERM answers benign and CAMEL malignant.",
)

# %% tags=["nbval-check-output"]
on_patch = (probed.x[:] != malignant.x[:64]).any(1)
share = {k: (v * on_patch).sum() / v.sum() for k, v in maps.items()}
claim("ERM looks at the patch more", share["erm"] - share["camel"], 0.01, 0.3)

# %% [markdown]
# The answers differ far more than the maps. Each map is scaled to its own maximum, and
# in a malignant image little else speaks for "benign", so even a faint reliance lights
# the patch up. A map shows *where* the evidence is. Only the probe shows how much it
# weighs.
#
# ## Choose by AUROC, or by the worst group?
#
# Medical papers usually keep the checkpoint with the best validation AUROC. The paper's
# Table 10 compares that with keeping the best worst group. These are **stored** means
# of three seeds. `camel-counterparts` draws its copies with the code that made the
# data.

# %%
if rerun:
    study = ml.studies.run("skin-lesions", profile=profile, device=device)
else:
    study = ml.results.load("skin-lesions")
columns = ["worst", "auroc", "plain_auroc", "sensitivity", "pasted"]
mean = study.groupby(["selection", "method"], sort=False)[columns].mean()
(100 * mean.sort_index(level=0, sort_remaining=False)).round(1)

# %% tags=["nbval-check-output"]
usual = mean.loc["worst-group"].eval("lost = sensitivity - pasted")
ratio = usual["lost"]["camel"] / usual["lost"]["erm"]
kept = usual["plain_auroc"]["camel"] - usual["plain_auroc"]["erm"]
flattered = usual["auroc"]["erm"] - usual["auroc"]["camel"]
claim("Stored: CAMEL's loss, as a share of ERM's", ratio, 0, 0.5)
claim("Stored: its AUROC without patches is no worse", kept, 0, 0.04)
claim("Stored: yet ERM's overall AUROC is higher", flattered, 0.005, 0.06)

# %% [markdown]
# Selecting by AUROC costs several points of the worst group for ERM and GroupDRO, and
# buys almost no AUROC. It matters little to CAMEL with the transplant. The paper finds
# the same direction, and larger costs: ERM's worst group falls from 66% to 53%.
#
# Now choose between *methods* by AUROC. You would pick one that misses most cancers
# beside a patch, and reject the one that catches them. The worst group does not warn
# you either: it is about the same for GroupDRO and CAMEL. Only the probe tells them
# apart.
#
# ## When it fails
#
# Our probe draws its patches with the code that made the training data. A real clinic
# has other patches, and rulers, ink and hair besides. A probe shows that a model *is*
# fragile. It can never show that a model is safe.
#
# Nor does patching speak for people who are absent from the data. HAM10000 comes from
# Austria and Australia, and shows mostly light skin. A darker skin is no sticker, and
# diseases look different on it. The only remedy is to collect the images.
#
# ## Summary
#
# - The worst group in a report is the worst of those that have examples.
# - If a group is empty, build it, and probe at a threshold that was fixed beforehand.
# - Reweighing cannot fill an empty group. A translator can, if you know that the
#   subgroup does not bear on the class.
#
# ## Check yourself
#
# <details><summary>1. Why does the shortcut raise the AUROC?</summary>
#
# The AUROC counts pairs of a malignant and a benign image. In half of those pairs the
# benign one has a patch, and the shortcut orders every such pair correctly.
#
# </details>
#
# <details><summary>2. Why not compare the models' sensitivity at a probability of
# 0.5?</summary>
#
# They weigh the classes differently. One that says "malignant" more often would win
# without telling lesions apart any better.
#
# </details>
#
# <details><summary>3. Why must the translator not learn from all images with a patch
# against all without?</summary>
#
# Only the second set holds malignant lesions. To pass for one of the first, a copy
# would have to look benign, so the translator would learn to change the diagnosis.
#
# </details>
#
# ## Exercises
#
# **1. AUROC from its definition.** Return the share of pairs in which the malignant
# score is the higher, counting a tie as a half. The check compares it with the report.


# %% tags=["exercise"]
def pairs_in_order(ill, well):
    """Take two vectors of scores to a number."""


# %% tags=["solution"]
def pairs_in_order(ill, well):
    """Take two vectors of scores to a number."""
    return ((ill[:, None] - well).sign().mean().item() + 1) / 2


# %% tags=["check"]
model, benign = runs["erm"].model, task.test.where(label="benign")
area = pairs_in_order(score(model, malignant), score(model, benign))
assert abs(area - ml.evaluate(model, task.test, device=device).auroc) < 1e-3
worst_case = pairs_in_order(
    score(model, pasted), score(model, benign.where(subgroup="no patch"))
)
print(f"Correct: {area:.2f}. With the patches reversed it is {worst_case:.2f}.")

# %% [markdown]
# **2. What does an alarm mean?** Suppose that 2% of the lesions in a clinic are
# malignant. Return the share of alarms that are right, given a test's sensitivity and
# specificity. Expect it to be far below either.


# %% tags=["exercise"]
def precision(sensitivity, specificity, prevalence):
    """Return a number."""


# %% tags=["solution"]
def precision(sensitivity, specificity, prevalence):
    """Return a number."""
    right = sensitivity * prevalence
    return right / (right + (1 - specificity) * (1 - prevalence))


# %% tags=["check"]
assert abs(precision(0.9, 0.7, 0.25) - 0.5) < 1e-9
right = precision(*table.loc["camel", ["sensitivity", "specificity"]], 0.02)
print(f"Correct. Of CAMEL's alarms, {right:.0%} would be cancers.")

# %% [markdown]
# ## Further reading
#
# - Rieger, Singh, Murdoch and Yu, [Interpretations Are
#   Useful](https://arxiv.org/abs/1909.13584), study the patches in ISIC.
# - Oakden-Rayner, Dunnmon, Carneiro and Ré, [Hidden
#   Stratification](https://arxiv.org/abs/1909.12475), find such failures across medical
#   imaging.
# - Tschandl, Rosendahl and Kittler describe
#   [HAM10000](https://arxiv.org/abs/1803.10417).
