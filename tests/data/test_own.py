import shutil

import pandas as pd
import pytest
import torch

import modellens as ml


@pytest.fixture
def table(tmp_path, picture):
    """Write twelve different images, and a table of them with any further columns."""

    def write(name="{}.png", encoding="utf-8", **columns):
        paths = [name.format(i) for i in range(12)]
        for i, path in enumerate(paths):
            picture(tmp_path / path, (i, 0, 0))
        rows = pd.DataFrame({"path": paths, "label": ["cat", "dog"] * 6})
        rows = rows.assign(subgroup="a", **columns)
        rows.to_csv(tmp_path / "table.csv", index=False, encoding=encoding)
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("cafe\u0301-{}.png", None), ("scan\xa0{}.png", None), ("кот{}.png", "cp1251")],
)
def test_paths_are_used_as_typed(table, name, encoding):
    task = ml.data.from_table(table(name, encoding), encoding=encoding)
    paths = [p for s in (task.train, task.val, task.test) for p in s.attributes["path"]]
    assert set(paths) == {name.format(i) for i in range(12)}


@pytest.mark.parametrize("names", [(0, 1, 2), ("Train", "dev", "test")])
def test_the_usual_names_of_splits(table, names):
    split = [names[0]] * 6 + [names[1]] * 4 + [names[2]] * 2
    task = ml.data.from_table(table(split=split))
    assert (len(task.train), len(task.val), len(task.test)) == (6, 4, 2)


@pytest.mark.parametrize(
    ("names", "message"),
    [((0, 1, 1), "all of 0, 1 and 2"), (("train", "dev", "val"), "both dev and val")],
)
def test_ambiguous_splits_are_refused(table, names, message):
    with pytest.raises(ValueError, match=message):
        ml.data.from_table(table(split=[*names] * 4))


@pytest.mark.parametrize("original", ["0.png", "8.png"])
def test_a_test_image_that_copies_another_is_pointed_out(table, tmp_path, original):
    file = table(split=["train"] * 8 + ["val"] * 2 + ["test"] * 2)
    shutil.copy(tmp_path / original, tmp_path / "10.png")
    with pytest.warns(UserWarning, match=r"1 of the 2 test images .*: 10\.png") as said:
        ml.data.from_table(file)
    assert len(said) == 1


def test_a_given_split_that_lacks_a_class_keeps_the_others_numbers():
    data = ml.GroupedData(torch.rand(30, 2), ["a", "b", "c"] * 10)
    val = ml.GroupedData(torch.rand(2, 2), ["c", "b"])
    with pytest.warns(UserWarning, match="val split has no example of 'a'"):
        task = ml.data.split_by_group(data, val=val)
    assert (task.val.class_names, task.val.y.tolist()) == (("a", "b", "c"), [2, 1])
