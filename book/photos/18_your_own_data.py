# %% [markdown]
# # 18. Your own data
#
# **You have a folder of images and a suspicion. What do you type?**
#
# You will go from a folder and a table to a report and a patched model. Then you will
# audit a file of predictions, and patch a module of your own.
#
# You need only [chapter 1](../seeing/01_right_for_the_wrong_reason.ipynb). The chapter
# takes about three minutes on two CPU cores, and downloads nothing.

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
profile = "quick"  # or "smoke", for a test
seed = 0
device = "auto"

# %%
import contextlib
import html
import shlex
import tempfile
from pathlib import Path

import modellens as ml
import numpy as np
import pandas as pd
import torch
from IPython.display import HTML
from modellens.cli import main
from PIL import Image, ImageDraw
from torch import nn

claim = ml.notebook.start(globals(), profile="quick")
scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)

# %% [markdown]
# ## A folder and a table
#
# We need some data to call ours. Say that two offices made blurry scans of handwritten
# fours, sevens and nines. One office stamps its scans, and it handled nearly all the
# nines. The next cell writes that story as image files. With real data, skip it.

# %%
rng = np.random.default_rng(seed)
pixels, digits = ml.data.load_mnist("train")
each = 150 if profile == "smoke" else 2000
rows = []
for digit, name in {4: "four", 7: "seven", 9: "nine"}.items():
    for i, scan in enumerate(pixels[digits == digit][:each]):
        split = "test" if i < each / 5 else "train"
        usual = i % 2 if split == "test" else i % 40 > 0
        stamped = bool(usual) == (name == "nine")
        image = Image.fromarray(scan.numpy().squeeze())
        image = image.resize((8, 8)).resize((28, 28))
        if stamped:
            left, top = rng.integers(0, 12, 2)
            ImageDraw.Draw(image).ellipse(
                [left, top, left + 15, top + 15], None, 255
            )
        image.save(folder / f"{name}-{i}.png")
        subgroup = "stamped" if stamped else "plain"
        rows.append((f"{name}-{i}.png", name, subgroup, split))

table = pd.DataFrame(rows, columns=["path", "label", "subgroup", "split"])
table.to_csv(folder / "images.csv", index=False)
table.sample(4, random_state=seed)

# %% [markdown]
# That table is all that the package needs. Paths are relative to it. The `subgroup` is
# whatever you suspect: a site, a camera, a mark. The `split` column is optional.
#
# Look at the data before you train on it.

# %%
task = ml.data.from_table(folder / "images.csv", seed=seed)
ml.plots.show(
    ml.plots.examples(task.train, 12),
    alt="Six rows of digits: fours, nines and sevens, plain and stamped with a ring.",
)
task.count_table()

# %% [markdown]
# Our table has no validation split, so the package made one. A plain random split could
# leave a rare group with no validation example at all. A **stratified** split takes the
# same share, here a fifth, from every group.


# %%
def stratified(rows, share):
    """Return the rows to hold out."""
    groups = rows.groupby(["label", "subgroup"])
    return groups.sample(frac=share, random_state=seed)


# %% tags=["nbval-check-output"]
held = stratified(table.query("split == 'train'"), 0.2)
sizes = pd.crosstab(held["label"], held["subgroup"]).to_numpy()
mismatch = np.abs(sizes - task.val.counts.numpy()).max()
claim("Our split has the sizes of the package's", mismatch, 0, 0)

# %% [markdown]
# ## One command
#
# In a terminal you would type `modellens patch images.csv --out patched`. The small
# function below runs the same command from a notebook.
#
# It tries translators until one is convincing. It trains ERM, balanced ERM, GroupDRO,
# DFR and CAMEL with one network and budget. Then it recommends the method whose worst
# validation group is best, which need not be CAMEL.


# %%
def modellens(command):
    with contextlib.chdir(folder):
        assert main(shlex.split(command)) == 0


size = "smoke" if profile == "smoke" else "quick"
options = f"--seed {seed} --device {device} --profile {size}"
modellens(f"patch images.csv --out patched {options}")

# %% tags=["nbval-check-output"]
results = ml.results.read(folder / "patched/results.csv").set_index("method")
chosen = results["recommended"].idxmax()
gain = results["worst"][chosen] - results["worst"]["erm"]
claim("The recommended model's gain on the worst group", gain, 0.08, 0.5)
claim("CAMEL's worst group", results["worst"]["camel"], 0.92, 0.995)

# %% [markdown]
# ERM fails where the stamp misleads, and the recommended model repairs most of that.
# Read the cautions under the table. Our rare validation groups have eight images each,
# so several methods can tie there. A tie goes to the later method in the list.
#
# The folder `patched` now holds `results.csv`, the model, and `report.html`. The report
# is one file, which you can send to a colleague. Here it is. Check that the
# translations change the subgroup and nothing else, and look through the mistakes.

# %%
page = html.escape((folder / "patched/report.html").read_text("utf-8"))
style = "width: 100%; height: 32rem; border: 1px solid #ccc; background: white"
HTML(
    f'<div><iframe title="Report" srcdoc="{page}" style="{style}"></iframe></div>'
)

# %% [markdown]
# Using the model takes two lines. It reads files as training did, and answers with your
# own names for the classes.

# %%
model = ml.load(folder / "patched")
model.predict([folder / "four-0.png", folder / "nine-0.png"], device=device)

# %% [markdown]
# ## Predictions alone
#
# Often the model is somebody else's, or is not in PyTorch. Then you can still audit it.
# Save a table with the columns `label`, `prediction` and `subgroup`. Here we write one
# from our model's answers.

# %%
test = table.query("split == 'test'")
answers = model.predict([folder / path for path in test["path"]], device=device)
test.assign(prediction=answers).to_csv(folder / "answers.csv", index=False)
modellens("audit answers.csv")

# %% tags=["nbval-check-output"]
audited = ml.audit(folder / "answers.csv").worst
mismatch = abs(audited - results["worst"][chosen])
claim("The saved model scores as the report says", mismatch, 0, 1e-4)

# %% [markdown]
# Add `--json` for a form that a script can read. A test that fails when `worst` drops
# is a cheap guard for a model that is retrained every week.
#
# ## Your own module and `Dataset`
#
# `ml.patch` is the same command in Python. It takes any module that returns logits, and
# any `Dataset` whose items are an input, a label and a subgroup. Keep the images
# between 0 and 1, and normalise inside the module, since translators work on pixels.


# %%
class Scans(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.rows = rows.to_dict("records")
        self.images = [np.array(Image.open(folder / p)) for p in rows["path"]]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, i):
        x = torch.from_numpy(self.images[i])[None] / 255
        return x, self.rows[i]["label"], self.rows[i]["subgroup"]


torch.manual_seed(seed)
module = nn.Sequential(
    nn.Flatten(), nn.Linear(28 * 28, 100), nn.ReLU(), nn.Linear(100, 3)
)
ours = ml.data.split_by_group(
    ml.GroupedData.from_dataset(Scans(table.query("split == 'train'"))),
    test=ml.GroupedData.from_dataset(Scans(test)),
    seed=seed,
)
patched = ml.patch(ours, model=module, profile=size, seed=seed, device=device)
print(patched)

# %% tags=["nbval-check-output"]
worst = patched.table.set_index("method")["worst"]
claim(
    "With our own module", worst[patched.recommended] - worst["erm"], 0.1, 0.7
)

# %% [markdown]
# DFR was skipped, because it needs to know where the features end and the head begins.
# Wrap the two halves in `ml.models.Classifier(encoder, head)` to include it.
# `patched.runs` has every method's model, and `patched.save(folder)` writes the report.
#
# ## When it fails
#
# - **A caution about a small validation group.** Label more of that group. Thirty
#   examples give an interval of about ten points either way.
# - **Copies that change the class, or nothing.** Trust a baseline, or pass a
#   `translator=` that suits your subgroup.
# - **Every method is poor in every group.** The network is the limit. Try `--backbone`,
#   `--size` or your own module.
# - **An empty group.** Build it and probe, as in [chapter 16](16_skin_lesions.ipynb).
# - **No subgroup labels.** Label a few hundred validation images and use `ml.DFR`, or
#   read [Part III](../transfer/10_tofu.ipynb).
#
# One more trap is yours to avoid. If several images show one patient or one product,
# give the `split` yourself and keep them together. The package cannot know.
#
# ## Summary
#
# - `modellens audit` needs only predictions. Start there.
# - `modellens patch` needs a table of paths, labels and subgroups. Validation data
#   picks the method, and the test split is read only to report.
# - The rare validation groups decide how far you can trust that pick.
#
# ## Check yourself
#
# <details><summary>1. Another method has a better test figure than the recommended one.
# Should you switch?</summary>
#
# If you do, the test has become validation data, and its figure is too high. With a
# large difference, switch, and measure again on fresh data.
#
# </details>
#
# <details><summary>2. Your test split is as biased as your training split. Does the
# audit still work?</summary>
#
# Yes. A group's accuracy does not depend on its size. Only the average is flattered,
# and the rare groups have wide intervals.
#
# </details>
#
# <details><summary>3. Why should a `Dataset` not subtract the mean from its
# images?</summary>
#
# Translators paint in values from 0 to 1. Given anything else, `patch` falls back on
# pairing, which needs no pixels and is usually weaker.
#
# </details>
#
# ## Exercises
#
# **1. Keep each writer together.** Suppose that every ten scans came from one person.
# Given a Series of those writers, return a Series that says "test" for all the scans of
# a fifth of them, and "train" for the rest. It could be the table's `split` column.


# %% tags=["exercise"]
def split_by_writer(writers):
    """Return a Series of "train" and "test", with the same index."""


# %% tags=["solution"]
def split_by_writer(writers):
    """Return a Series of "train" and "test", with the same index."""
    chosen = writers.drop_duplicates().sample(frac=0.2, random_state=seed)
    return writers.isin(chosen).map({True: "test", False: "train"})


# %% tags=["check"]
writers = pd.Series(table.index // 10)
splits = split_by_writer(writers)
assert (splits.groupby(writers).nunique() == 1).all()
assert abs((splits == "test").mean() - 0.2) < 0.01
print("Correct. Does every group still have examples on both sides?")
pd.crosstab([table["label"], table["subgroup"]], splits.rename("split"))

# %% [markdown]
# **2. A subgroup without labelling.** Some suspicions can be computed. Return "heavy"
# for the images with more ink than the median, and "light" for the rest. The check
# audits the patched model by that, in place of the stamp.


# %% tags=["exercise"]
def by_ink(x):
    """Take images, (n, 1, height, width), to a list of n names."""


# %% tags=["solution"]
def by_ink(x):
    """Take images, (n, 1, height, width), to a list of n names."""
    ink = x.flatten(1).sum(1)
    return ["heavy" if each > ink.median() else "light" for each in ink]


# %% tags=["check"]
toy = torch.tensor([0.9, 0.1, 0.2, 0.8]).view(4, 1, 1, 1)
assert by_ink(toy) == ["heavy", "light", "light", "heavy"]
ml.evaluate(
    model.model, task.test.regroup(by_ink(task.test.x[:])), device=device
)

# %% [markdown]
# ## Further reading
#
# - [Your own data](../reference/own_data.md), in the reference, has the rules for
#   tables and images, what `patch` tries, and its limits.
# - Mitchell and others, [Model Cards](https://arxiv.org/abs/1810.03993), show how to
#   publish results by group along with a model.
