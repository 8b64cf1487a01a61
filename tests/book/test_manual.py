"""The code on the methods page runs, and does what the page says."""

import re
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

import modellens as ml

PAGE = Path(__file__).parents[2] / "book" / "reference" / "methods.md"


def run(heading):
    """Execute the first block of Python under a heading, and return its variables."""
    section = PAGE.read_text(encoding="utf-8").split(f"## {heading}\n")[1]
    variables = {"__name__": "__main__"}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], variables)
    return variables


def test_the_custom_method(monkeypatch, batch_of):
    smoke = partial(ml.data.mnist_correlation, profile="smoke")
    monkeypatch.setattr(ml.data, "mnist_correlation", smoke)
    page = run("Write a method")
    table = page["table"]
    assert table.method.tolist() == ["erm", "GroupVariance"]
    assert table.worst.between(0, 1).all()
    assert table.supervision[1].startswith("train: subgroups")

    # The groups' losses are 1 and 3, with a mean of 2 and a variance of 1.
    p = torch.tensor([-1.0, -1.0, -3.0]).exp()
    batch, _ = batch_of(torch.stack([p, 1 - p], 1).log(), [0, 0, 0], [0, 0, 1])
    losses = page["VarianceLoss"](5)(nn.Identity(), batch, ml.objectives.Step(0, 1))
    assert losses == pytest.approx({"classification": 2, "variance": 5}, abs=1e-5)


def test_the_plain_loop_ignores_the_subgroup():
    with torch.random.fork_rng([]):
        page = run("Use a loss in your own loop")
    predictions = page["model"](page["copies"]).argmax(2)
    assert (predictions[:, 0] == predictions[:, 1]).float().mean() > 0.97
    assert (predictions == page["y"][:, None]).float().mean() > 0.85
