"""New data is matched to a trained model by name, and checked for its range."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import modellens as ml

SHORT = ml.Settings(steps=60, lr=0.2, checks=1)
pytestmark = pytest.mark.filterwarnings("ignore:These groups")


def fit(data, model=None, **options):
    model = ml.models.linear(data) if model is None else model
    return ml.fit(model, data, ml.ERM(), settings=SHORT, **options)


@pytest.fixture
def frame():
    """A column that marks each of three classes, and an index of names."""
    labels = pd.Series(["cat", "dog", "fox"] * 4, list("abcdefghijkl"))
    return pd.get_dummies(labels).astype({"fox": float}).assign(label=labels)


def grouped(frame, **names):
    return ml.GroupedData(frame.drop(columns="label"), frame["label"], **names)


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_rows_columns_and_classes_changes_nothing(frame, tmp_path, seed):
    rng, train = np.random.default_rng(seed), grouped(frame)
    other = frame.sample(frac=1, random_state=rng)[rng.permutation(frame.columns)]
    test = grouped(other, class_names=rng.permutation(train.class_names).tolist())
    run = fit(train, val=test)
    run.save(tmp_path)
    assert run.val_score == 1
    for each in (run, ml.load(tmp_path)):
        assert ml.evaluate(each.model, test).average == 1
        assert (ml.metrics.predict(each.model, test) == other["label"]).all()
        assert each.probabilities(other).idxmax(axis=1).equals(other["label"])
    assert ml.evaluate(nn.Identity(), test, train=train).average == 1
    assert ml.Task(name="t", train=train, val=test, test=test).val.class_names == (
        train.class_names
    )


def test_further_training_keeps_the_order(frame):
    first = fit(grouped(frame))
    data = grouped(
        frame[["fox", "cat", "dog", "label"]], class_names=["fox", "dog", "cat"]
    )
    second = ml.fit(first.model, data, ml.ERM(), settings=ml.Settings(steps=1))
    assert (second.predict(frame) == frame["label"]).all()


def test_absent_and_unknown_names(frame):
    run = fit(grouped(frame))
    report = ml.evaluate(run.model, grouped(frame.query("label == 'fox'")))
    assert report.table["correct"].tolist() == [0, 0, 4]
    with pytest.raises(ValueError, match="columns are missing: dog"):
        run.predict(frame.drop(columns="dog"))
    with pytest.raises(ValueError, match="'owl' is not one of"):
        ml.evaluate(run.model, grouped(frame.replace({"cat": "owl"})))
    with pytest.warns(UserWarning, match="taken to stand for CAT, DOG, FOX"):
        ml.evaluate(run.model, grouped(frame.assign(label=frame["label"].str.upper())))
    with pytest.raises(ValueError, match="numbers, unlike the columns label"):
        ml.GroupedData(frame, frame["label"])


def test_a_model_of_a_source_knows_that_sources_classes(frame):
    source = grouped(frame, subgroups=[0, 1] * 6)
    learned = ml.MMD(settings=SHORT).learn(ml.models.linear(source), [source])
    foxes = grouped(frame.query("label == 'fox'"))
    assert ml.evaluate(learned, foxes).average == 1


def test_a_source_with_other_columns_is_refused(frame):
    source = grouped(frame[frame.columns[::-1]], subgroups=[0, 1] * 6)
    with pytest.raises(ValueError, match="target's columns"):
        ml.fit(nn.Linear(3, 3), grouped(frame), ml.Finetune([source]))


@pytest.mark.parametrize(
    ("shape", "trained", "given"),
    [((1, 4, 4), 1, 255), ((1, 4, 4), 255, 1), ((1, 4, 4), 1, -2), ((3,), 1, 100)],
)
def test_values_on_another_scale_get_a_warning(recwarn, shape, trained, given):
    x = torch.rand(8, *shape, generator=torch.Generator().manual_seed(0))
    run = fit(ml.GroupedData(trained * x, [0, 1] * 4))
    run.predict(trained * x[:2])
    assert not recwarn
    with pytest.warns(UserWarning, match="Scale them as in training"):
        run.predict(given * x)
    with pytest.warns(UserWarning, match="Scale them as in training"):
        ml.metrics.predict(run.model, ml.GroupedData(given * x, [0, 1] * 4))


def test_pil_images_and_deep_pixels():
    dark, light = (Image.new("L", (6, 4), level) for level in (0, 255))
    items = [(dark, "night"), (light, "day")]
    deep = np.array([0, 65535], "uint16").repeat(24).reshape(2, 1, 4, 6)
    data = ml.GroupedData([dark, light], ["night", "day"])
    for same in (ml.GroupedData.from_dataset(items), data.with_inputs(deep)):
        assert torch.equal(same.x[:], data.x[:])
    assert data.x[:].mean((1, 2, 3)).tolist() == [0, 1]
    run = fit(data)
    assert run.predict(Image.new("RGB", (50, 50), "white")).tolist() == ["day"]
    assert run.predict([light, dark]).tolist() == ["day", "night"]
    with pytest.raises(ValueError, match="Resize the images"):
        ml.GroupedData([dark, dark.resize((3, 3))], [0, 1])
