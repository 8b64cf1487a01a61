# %% [markdown]
# # 15. Waterbirds
#
# **A zigzag can be lifted off a digit. What if the shortcut is the whole background of
# a photograph?**
#
# You will patch a pretrained network against backgrounds, with two very different
# translators, and measure where it then looks. At the end, TOFU carries the same
# shortcut from one group of birds to another.
#
# You need chapters [3](../seeing/03_training_for_the_worst_group.ipynb) and
# [6](../patching/06_camel.ipynb), and for the last section
# [10](../transfer/10_tofu.ipynb). The first run takes six to fifteen minutes on two CPU
# cores, depending on their age. It **downloads** DINOv2-small (88 MB), ResNet-18 (47
# MB) and, unless you have [a copy](../reference/data.md), Waterbirds (about 500 MB).

# %% tags=["parameters"]
profile = "quick"  # or "smoke", for a test; or "paper", for a GPU
seed = 0
device = "auto"
rerun = False  # True repeats the three stored studies, in about 45 minutes

# %%
import modellens as ml
import pandas as pd
import torch
import torch.nn.functional as F

task = ml.data.waterbirds(profile=profile)
images = len(task.train)  # the claims are for the sample that this page shows
claim = ml.notebook.start(globals(), profile="quick", images=1214)
book, common = ml.recipes(task), {"seed": seed, "device": device}
task

# %% [markdown]
# ## Birds in the wrong place
#
# Waterbirds was made by cutting birds out of photographs and pasting them on land or on
# water. In training, 95% stand in their usual place. Read the card above: this page was
# run on a **sample**, with a quarter of the species and smaller images. Its figures do
# not reproduce the paper's. Look at how few waterbirds there are on land.

# %% tags=["shows-data"]
ml.plots.show(
    ml.plots.examples(task.train, 7),
    alt="Four rows of birds: landbirds and waterbirds, on land and on water.",
)

# %% [markdown]
# ## A frozen backbone
#
# A thousand photographs are too few to learn what a bird is. So we start from a
# **backbone**: a network that was trained on millions of other images, without its last
# layer. The papers *fine-tune* theirs, which needs a GPU. We **freeze** ours, and train
# only a linear head on its features.
#
# A frozen backbone gives the same features every time, so `fit` computes them once. The
# first run below takes a minute or two. The others take a second each.

# %%
baselines = ["erm", "balanced", "group-dro", "dfr"]
runs = {name: book[name].fit(task, **common) for name in baselines}


def reports():
    return {
        name: ml.evaluate(run.model, task.test, device=device)
        for name, run in runs.items()
    }


ml.plots.show(
    ml.plots.group_accuracy(reports()),
    alt="Accuracy in four groups. ERM is far lower on birds in the unusual place. "
    "Balancing, GroupDRO and DFR recover much of that.",
)

# %% [markdown]
# ERM is little better than a coin on birds in the unusual place. Balancing recovers
# part of that, and GroupDRO and DFR most of it. Those two are the ones to beat.
#
# ## Two ways to move a bird
#
# The paper's translator is a CycleGAN. Ours is a small one, which looks at 32 pixels
# and paints on the full image.
#
# The second translator is this book's own, and uses what we know: the subgroup is
# *behind* the object. If we had a **mask**, which is 1 on the bird and 0 elsewhere, we
# could paste the bird on any scene. The **background swap** finds one without
# annotations:
#
# 1. Cut each image into 12 by 12 patches, and take DINOv2's features for each patch.
# 2. Guess that central patches are foreground, and that the border is background. This
#    is often wrong, but it is right on average.
# 3. Fit a linear regression to that guess. It sees features and not positions, so it
#    learns what central things *look like*. Refit it a few times on its own answers.
#
# The scenes are training images whose own bird has been painted out. The pasting is one
# line.


# %%
def paste(x, mask, scene):
    return mask * x + (1 - mask) * scene


# %%
swap = book["camel"].translator.fit(task.train, **common)
cyclegan = book["camel-cyclegan"].translator.fit(task.train, **common)

sample = task.val.balanced(2, seed=seed)
x, mask = sample.x[:], swap.foreground(sample.x[:])
other = torch.arange(len(sample)), 1 - sample.z
swapped = swap.copies(sample, seed=seed, device="cpu")[other]

# %% tags=["nbval-check-output"]
scenes = swap.backdrops.flatten(0, 1) / 255  # one of these was drawn
mismatch = (paste(x[0], mask[0], scenes) - swapped[0]).abs().amax((1, 2, 3))
claim("Our pasting equals the package's", mismatch.min(), 0, 1e-5)

# %% [markdown]
# Each column shows one bird, moved to the other place. Ask two things of a copy. Has
# the place changed? Has the bird stayed as it was?

# %% tags=["shows-data"]
rows = {
    "original": x,
    "cyclegan": cyclegan.copies(sample, **common)[other],
    "mask found": mask,
    "swap": swapped,
}
if sample.counterparts:
    rows["true swap"] = sample.counterparts[:][other]
ml.plots.show(
    ml.plots.image_rows(rows),
    alt="Eight birds and their copies. The CycleGAN washes the scene green or blue. "
    "The swap puts the bird in a new scene, with a halo of the old one.",
)

# %% [markdown]
# The CycleGAN has learned that land is green and water is blue. It washes the picture
# in colour, and sometimes the bird with it. The trees and waves stay. The swap gives a
# real new scene, but a **halo** of the old one clings to the bird.
#
# The *true swaps* use masks that come with the data, and scenes that no split uses.
# They show what better masks would buy. (The sample's masks are model-labelled. The
# official download has none, and then the rows that need them are left out.)
#
# ## Patching
#
# With a frozen backbone, each image's copies are drawn once and encoded once. That is
# most of this chapter's time.

# %%
for name in ("camel-cyclegan", "camel"):
    runs[name] = book[name].fit(task, **common)
results = reports()
table = pd.DataFrame(
    {
        "validation worst": {k: run.val_score for k, run in runs.items()},
        "test worst": {k: report.worst for k, report in results.items()},
        "test average": {k: report.average for k, report in results.items()},
    }
)
(100 * table).round(1)

# %% tags=["nbval-check-output"]
worst = table["test worst"]
claim("ERM's worst group", worst["erm"], 0.38, 0.6)
claim("GroupDRO's", worst["group-dro"], 0.76, 0.86)
claim("CAMEL's, with the swap", worst["camel"], 0.76, 0.86)

# %% [markdown]
# One seed cannot rank methods this close. Here are **stored** runs with three seeds, on
# this backbone and on the older ResNet-18. Each method's weight decay and own
# coefficients were tuned on validation data, GroupDRO's and CAMEL's over 32 settings
# each. `camel-counterparts` uses the true swaps.


# %%
def stored(study):
    if rerun:
        return ml.studies.run(study, profile=profile, device=device)
    return ml.results.load(study)


study = stored("waterbirds")
ml.results.summarise(
    study, ["worst", "val_score", "average"], by=["backbone", "method"]
)

# %% tags=["nbval-check-output"]
mean = study.groupby(["backbone", "method"])[["worst", "val_score"]].mean()
best = mean.loc[mean["val_score"].idxmax(), "worst"]
lead = mean["worst"].unstack().eval("camel - `group-dro`")
claim("Stored: the worst group of validation's pick", best, 0.78, 0.86)
claim("Stored: CAMEL's lead on ResNet-18", lead.get("resnet18", 0), 0.02, 0.07)
claim("Stored: and on DINOv2", lead.get("dinov2-small", 0), -0.02, 0.02)

# %% [markdown]
# Three things stand out. The backbone matters more than the method: DINOv2 lifts every
# row. On ResNet-18, CAMEL beats GroupDRO by about four points, with either translator.
# On DINOv2 the two tie on the worst group, and CAMEL is ahead only on the average. The
# paper has CAMEL five points ahead (89.1 against 83.8), with a fine-tuned ResNet-50 on
# the whole benchmark.
#
# Be careful with these margins. Validation, with groups of about 40, prefers GroupDRO
# on both backbones, and overrates it. Even the true swaps do no better than ours. And
# we [widened the search once](../reference/methods.md#on-photographs), after CAMEL had
# failed to win on this test split.
#
# ### Learning a rare group by heart
#
# The paper's Figure 4 follows the loss on landbirds over water, in training and in
# validation. We give both methods a light weight decay and the same adjustment. Watch
# the distance between each method's two lines.

# %%
rare = {"label": "landbird", "subgroup": "water"}
watched = {s: getattr(task, s).where(**rare) for s in ("train", "val")}
losses = {}


def fit_and_watch(name):
    def record(step, model):
        for split, data in watched.items():
            logits = ml.metrics.logits(model, data, device=device)
            loss = F.cross_entropy(logits, data.y).item()
            losses.setdefault((name, split), {})[step] = loss

    mild = {"weight_decay": 1.0, "adjustment": 1.0, "step_size": 0.01}
    recipe = book[name].vary(checks=10, **mild)
    recipe.fit(task, on_check=record, **common)


fit_and_watch("group-dro")
fit_and_watch("camel")
curves = pd.DataFrame(losses)
figure, ax = ml.plots.new_figure()
for (name, split), line in curves.items():
    style = {"color": ml.plots.colour(name), "label": f"{name}, {split}"}
    ax.plot(line, ls="-" if split == "val" else "--", **style)
ax.set(xlabel="Step", ylabel="Loss on landbirds over water")
figure.legend(loc="outside right upper", frameon=False)
ml.plots.show(
    figure,
    alt="Four loss curves. GroupDRO's training loss falls near zero, far under its "
    "validation loss. CAMEL's two curves stay closer.",
)

# %% tags=["nbval-check-output"]
gap = curves.iloc[-1].unstack().eval("val - train")
claim("GroupDRO overfits it more", gap["group-dro"] - gap["camel"], 0.05, 0.4)

# %% [markdown]
# GroupDRO sees the same few dozen birds again and again, and learns them by heart. Once
# their loss is near zero, it has no reason to care about the group. That is why its
# tuned recipe needs more decay and a large adjustment. CAMEL's consistency loss draws
# on *every* training bird, since each has a copy in the other place.
#
# ## Where does it look?
#
# [Grad-CAM](../seeing/02_looking_inside.ipynb) works on a transformer too, with its
# patches as the positions. These test birds are all in the unusual place.

# %%
unusual = task.test[task.test.y != task.test.z].balanced(40, seed=seed)
maps = {
    name: torch.cat(
        [ml.metrics.grad_cam(runs[name].model, b.x) for b in unusual.batches(8)]
    )
    for name in ("erm", "group-dro", "camel")
}

# %% tags=["shows-data"]
shown = slice(None, None, len(unusual) // 8)
ml.plots.show(
    ml.plots.image_rows(
        dict.fromkeys(maps, unusual.x[shown]),
        heat={name: heat[shown] for name, heat in maps.items()},
    ),
    alt="Eight birds under Grad-CAM maps, for ERM, GroupDRO and CAMEL.",
)

# %% [markdown]
# A few pictures prove little, so we add up the share of each map that falls on the
# bird. A map that ignored the image would score the bird's share of the area.

# %%
# Without the data's own masks, those that the swap finds have to do.
masks = unusual.masks[:] if unusual.masks else swap.foreground(unusual.x[:])
share = pd.Series({"area of the bird": masks.mean().item()})
for name, heat in maps.items():
    share[name] = ((heat * masks[:, 0]).sum() / heat.sum()).item()
(100 * share).round(1).rename("%").to_frame()

# %% tags=["nbval-check-output"]
claim("CAMEL looks at the bird more", share["camel"] - share["erm"], 0.05, 0.25)

# %% [markdown]
# The patched model puts more of its evidence on the bird. Much still lies elsewhere,
# for all three. A transformer mixes its patches at every layer, so a patch of sky may
# well carry news of the bird.
#
# ## Which copies, and which loss?
#
# The paper's Table 4 tries other copies, as [chapter
# 8](../patching/08_what_matters_in_camel.ipynb) did on digits. These runs are
# **stored**. They use ResNet-18 and a mild adjustment, so that the copies have to do
# the work. The paper's weights of 20, 50 and 200 are our 80, 200 and 800. The last two
# columns replace the loss, as on the right of its Figure 4.

# %%
ablations = stored("bird-ablations")
grid = ablations.pivot_table(
    "worst", "translator", ["form", "weight"], sort=False
)
(100 * grid).round(1)

# %% tags=["nbval-check-output"]
usual = grid["camel"].max(axis=1)
forms = grid.xs(20, axis=1, level="weight").loc["swap"]
claim("Stored: swaps beat pairing", usual["swap"] - usual["pairing"], 0.08, 0.2)
claim("Stored: the form matters little", forms.max() - forms.min(), 0, 0.04)

# %% [markdown]
# As in the paper, pairing is the worst source of copies, and distortions break down at
# the highest weight. The translators hold up better there. But at a moderate weight,
# plain distortions are as good as either translator, and the paper's loss has no edge
# over the other two forms.
#
# ## TOFU between two bird tasks
#
# Now suppose that nobody has labelled the backgrounds. TOFU's paper splits the species
# into two tasks, *waterfowl* and *seabirds*, each against its own landbirds. The sample
# lacks most of those species, so it takes every second one, as *odd* and *even*. The
# place goes with 82% of the target's labels in training, and with half in the test.
#
# TOFU has to train an embedding, so we put one dense layer on a frozen ResNet-18. Do
# its clusters find the place?

# %%
transfer = ml.data.bird_transfer(profile=profile)
found = ml.recipe("tofu", transfer).fit(transfer, **common).inferred
pd.crosstab(
    [found.labels, found.subgroups],
    transfer.train.subgroups,
    rownames=["label", "cluster"],
    colnames=["truth"],
)

# %% [markdown]
# And here is the paper's Table 2, as **stored** means of three seeds. The settings come
# from chapter 17's faces, with one exception. The source's classifiers train for only
# five steps, and the embedding was adjusted to suit. With a hundred steps they stopped
# following the place, and TOFU did no better than ERM.

# %%
both = stored("bird-transfer").pivot_table(
    ["average", "worst"], "method", "dataset", sort=False
)
(100 * both).round(1)

# %% tags=["nbval-check-output"]
quality = ml.metrics.cluster_quality(found, transfer.train)["v_measure"]
gain = (both.loc["tofu"] - both.loc["erm"])["worst"].mean()
claim("How well the clusters match the place", quality, 0.3, 0.7)
claim("Stored: TOFU's gain on the worst group", gain, 0.1, 0.2)

# %% [markdown]
# TOFU's clusters follow the place, though not cleanly, and it lifts the worst group
# part of the way from ERM to the oracle. Transferring the source's features does
# nothing. The average hardly moves, even for the oracle, since what the rare groups
# gain the common ones lose. The paper's averages rise by over ten points, with a
# network that is free to learn new features.
#
# ## When it fails
#
# A frozen backbone sets a ceiling. If its features blur bird and background, no head
# can part them, and a better backbone will do more than a better loss. Try that first,
# then balancing, and only then a translator.
#
# The swap assumes one central object, and a subgroup that lies behind it. It suits
# products, animals and specimens. It does nothing about lighting or a camera's colours,
# which cover the object too.
#
# ## Summary
#
# - On a frozen backbone, features and copies are computed once, and a method then
#   trains in a second.
# - A better backbone does more than a better loss, and a well-tuned GroupDRO is hard to
#   beat.
# - Copies that look better need not train better. Measure, and keep the baselines.
#
# ## Check yourself
#
# <details><summary>1. The swap's first guess calls every central patch a bird. Why do
# the masks not come out as squares?</summary>
#
# The regression never sees a patch's position. It can fit the guess only through what
# patches look like, and central patches look like birds more often than others do.
#
# </details>
#
# <details><summary>2. Why does the swap also give a bird a new scene in its *own*
# subgroup?</summary>
#
# So that both copies have a halo and a painted-out scene. They then differ in the
# place, and not in signs of pasting.
#
# </details>
#
# <details><summary>3. One validation group has 38 birds. How far does a single bird
# move its accuracy, and what follows?</summary>
#
# By 2.6 points. Validation cannot rank methods that lie within a few points of each
# other, and the best of 32 settings will look better there than it is.
#
# </details>
#
# ## Exercises
#
# **1. Score a mask.** The *intersection over union* of two masks is the area that both
# cover, divided by the area that either covers. Return it for each image, counting a
# pixel as covered above 0.5. Expect the swap's masks to score about 0.6.


# %% tags=["exercise"]
def overlap(first, second):
    """Take two stacks of masks, (n, 1, height, width), to (n,)."""


# %% tags=["solution"]
def overlap(first, second):
    """Take two stacks of masks, (n, 1, height, width), to (n,)."""
    first, second = first.flatten(1) > 0.5, second.flatten(1) > 0.5
    return (first & second).sum(1) / (first | second).sum(1).clamp(min=1)


# %% tags=["check"]
a, b = torch.tensor([[1.0, 1, 1, 0], [0, 0.9, 1, 1]]).view(2, 1, 1, 2, 2)
assert overlap(a, b).tolist() == [0.5]
score = overlap(swap.foreground(unusual.x[:16]), masks[:16]).mean()
print(f"Correct. The swap's masks score {score:.2f}.")

# %% [markdown]
# **2. Hide the background.** With a mask there is a cheaper cure: grey out everything
# else, just before predicting. Return the images with their background set to 0.5.
# The check scores ERM on them. Expect a gain, with no retraining.


# %% tags=["exercise"]
def on_grey(x, mask):
    """Return images of the same shape."""


# %% tags=["solution"]
def on_grey(x, mask):
    """Return images of the same shape."""
    return paste(x, mask, 0.5)


# %% tags=["check"]
assert on_grey(torch.ones(1, 1, 2, 2), a).flatten().tolist() == [1, 1, 1, 0.5]
before, after = (
    (runs["erm"].predict(x, device=device) == unusual.labels).mean()
    for x in (unusual, on_grey(unusual.x[:], masks))
)
print(f"Correct. On unusual birds ERM goes from {before:.0%} to {after:.0%}.")

# %% [markdown]
# ## Further reading
#
# - Sagawa, Koh, Hashimoto and Liang, [Distributionally Robust Neural
#   Networks](https://arxiv.org/abs/1911.08731), made Waterbirds, and explain why
#   GroupDRO needs regularisation.
# - Oquab and others, [DINOv2](https://arxiv.org/abs/2304.07193), show that its patch
#   features separate objects from their surroundings.
# - [Running the book](../reference/running.md#the-papers-settings-on-a-gpu) has the
#   command that fine-tunes a ResNet-50 on the whole benchmark.
