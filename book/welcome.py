# %% [markdown]
# # Welcome
#
# A classifier that is right 99 times in 100 can be little better than a coin on
# one kind of input: waterbirds photographed on land, or skin lesions beside a
# bandage. Such a kind of input is called a *subgroup*. This book teaches you to
# find those failures and to mend them, by running the experiments yourself.
#
# Here is the whole problem. We train a network to tell even digits from odd ones.
# In its training data, nearly every odd digit has a zigzag drawn across it, and
# nearly no even digit has. This page takes under half a minute on a CPU, and
# downloads nothing.

# %% tags=["parameters"]
profile = "quick"  # or "smoke", for a test; or "paper", for a GPU
seed = 0
device = "auto"

# %%
import modellens as ml

claim = ml.notebook.start(globals(), profile="quick")
task = ml.data.mnist_correlation(profile=profile)
recipe = ml.studies.short(ml.recipe("erm", task)).vary(select="average")
model = recipe.fit(task, seed=seed, device=device).model

usual = ml.evaluate(model, task.val, device=device).average
print(f"Accuracy on validation data: {usual:.1%}")

# %% [markdown]
# That looks like success. Now we show the network some even digits that it has
# never seen, first as they were written and then with a zigzag. Its answer is under
# each image.

# %%
even = task.test.where(label="even")
clean, marked = even.where(subgroup="clean"), even.where(subgroup="zigzag")
figure = ml.plots.image_rows(
    {"as written": clean.x[:10], "with a zigzag": marked.x[:10]},
    captions={
        "as written": ml.metrics.predict(model, clean[:10]),
        "with a zigzag": ml.metrics.predict(model, marked[:10]),
    },
)
ml.plots.show(
    figure,
    alt="Ten even digits, without and with a zigzag, and a network's answers. "
    "It calls the clean ones even, and many of the zigzagged ones odd.",
)

# %% tags=["nbval-check-output"]
worst = ml.evaluate(model, task.test, device=device).worst
claim("The validation accuracy looks excellent", usual, 0.985, 1)
claim("On one group the model is little better than a coin", worst, 0.2, 0.75)

# %% [markdown]
# The digits did not change, but many answers did. The network has learned to look
# for the zigzag.
#
# The two lines that end in "holds" are *claims*. Each gives the range in which a
# result must lie for the text around it to be true. The book's tests rerun every
# chapter, and fail when a claim does. You will meet claims on every page.
#
# ## What is in the book
#
# **Part I, seeing the problem,** shows how to measure such a failure, and how far
# the standard remedies go.
#
# 1. [Right for the wrong reason](seeing/01_right_for_the_wrong_reason.ipynb)
# 2. [Looking inside](seeing/02_looking_inside.ipynb)
# 3. [Training for the worst group](seeing/03_training_for_the_worst_group.ipynb)
# 4. [Choosing a model](seeing/04_choosing_a_model.ipynb)
#
# **Part II, model patching,** follows
# [Goel, Gu, Li and Ré](https://arxiv.org/abs/2008.06775). Their method, CAMEL,
# learns to translate each example into the other subgroups. It then trains a
# classifier to give the same answer on all the versions.
#
# 5. [Translating between subgroups](patching/05_translating_between_subgroups.ipynb)
# 6. [CAMEL](patching/06_camel.ipynb)
# 7. [Why it works](patching/07_why_it_works.ipynb)
# 8. [What matters in CAMEL](patching/08_what_matters_in_camel.ipynb)
# 9. [Other translators](patching/09_other_translators.ipynb)
#
# **Part III, without group labels,** follows
# [Bao, Chang and Barzilay](https://arxiv.org/abs/2106.07847). Their method, TOFU,
# finds the subgroups by learning the shortcut on a related task.
#
# 10. [TOFU](transfer/10_tofu.ipynb)
# 11. [What else might have worked](transfer/11_what_else_might_have_worked.ipynb)
# 12. [What matters in TOFU](transfer/12_what_matters_in_tofu.ipynb)
# 13. [Shortcuts in text](transfer/13_shortcuts_in_text.ipynb)
# 14. [Patching without labels](transfer/14_patching_without_subgroup_labels.ipynb)
#
# **Part IV, photographs,** takes both methods to real images, and then to yours.
#
# 15. [Waterbirds](photos/15_waterbirds.ipynb)
# 16. [Skin lesions](photos/16_skin_lesions.ipynb)
# 17. [CelebA](photos/17_celeba.ipynb)
# 18. [Your own data](photos/18_your_own_data.ipynb)
#
# ## Ways through it
#
# | If you want to | Read |
# |---|---|
# | See the problem and its cure in an hour | 1, then 6 |
# | Audit a model that you already have | 1, 2, 4 and 18 |
# | Patch a model on your own images | 1, 18, then 15 |
# | Try the cheapest remedies first | 1, 3 and 4 |
# | Check the arguments of CAMEL's paper | 2, then 5 to 9 |
# | Work without subgroup labels | 1 and 3, then 10 to 14 |
#
# You need basic PyTorch, and nothing of this field. Each chapter is a notebook that
# runs alone, in a few minutes on two CPU cores. It writes its key idea out in plain
# PyTorch, checks that against the `modellens` package, and ends with questions and
# exercises. [Running the book](reference/running.md) shows how to install the
# package and how to rerun a chapter with other parameters.
