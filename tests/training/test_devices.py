"""What can be checked of device handling without a GPU.

Tensors on the "meta" device have no values. A step that runs there therefore never
reads one back, which is what would make it wait for a GPU.
"""

import pytest
import torch
from torch.utils.data import TensorDataset

import modellens as ml
from modellens.objectives import (
    ConsistencyLoss,
    GroupDROLoss,
    MeanLoss,
    SGDROLoss,
    Step,
    WithCopies,
    WorstGroupLoss,
)
from modellens.training import feed
from modellens.training.trainer import ClassifierLoop

META, CPU = torch.device("meta"), torch.device("cpu")


@pytest.fixture
def roomy(monkeypatch):
    monkeypatch.setattr(feed, "room", lambda device: 1e9)


@pytest.mark.parametrize("name", ["erm", "group-dro", "worst", "stored", "transplant"])
def test_a_step_reads_nothing_back_from_the_device(digits, roomy, name):
    data, camel = digits.train, ConsistencyLoss(SGDROLoss(), 5.0)
    plain = {"erm": MeanLoss(), "group-dro": GroupDROLoss(), "worst": WorstGroupLoss()}
    objective = plain.get(name, camel)
    if name == "stored":
        data = data.with_copies(data.counterparts)
    if name == "transplant":
        objective = WithCopies(camel, ml.recipe("camel", digits).translator.fit(data))
    trainer = ml.Trainer(settings=ml.Settings(optimizer="sgd"), device=META)
    loop = ClassifierLoop(ml.models.small_cnn(data), data, objective, "groups", trainer)
    assert loop.feed.resident["x"].is_meta
    assert all(loss.is_meta for loss in loop.update(Step(0, 10)).values())


def test_on_a_cpu_no_loss_outlives_its_step_as_a_tensor(points):
    """Such tensors make memory creep up, too slowly for the test of growth to see."""
    model = ml.models.linear(points.train)
    loop = ClassifierLoop(model, points.train, MeanLoss(), "uniform", ml.Trainer())
    loop.run(until=3)
    assert [type(losses["classification"]) for losses in loop.recent] == [float] * 3


def test_data_kept_on_the_device_gives_the_same_batches(digits, roomy):
    data = digits.train.with_copies(digits.train.counterparts)
    index = torch.tensor([5, 0, 5, len(data) - 1])
    kept, read = feed.Feed(data, CPU)(index), data.batch(index)
    assert all(
        torch.equal(vars(kept)[name], value) for name, value in vars(read).items()
    )


def test_data_stays_on_the_host_if_it_is_too_large_or_may_vary(points, monkeypatch):
    monkeypatch.setattr(feed, "room", lambda device: 1000 * 2 * 4)
    assert feed.Feed(points.train, META).resident
    assert not feed.Feed(points.test, META).resident
    lazy = ml.GroupedData.from_dataset(TensorDataset(points.val.x[:], points.val.y))
    assert not feed.Feed(lazy, META).resident
    assert feed.Feed(lazy, META)(torch.arange(3)).x.is_meta


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_computes_in_16_bits_and_learns_as_well(points, precision):
    model, kinds = ml.models.linear(points.train), set()
    model.head.register_forward_hook(lambda _, x, out: kinds.add(out.dtype))
    settings = ml.Settings(steps=150, lr=0.05, clip=5.0, precision=precision)
    camel = ml.CAMEL(ml.translate.Counterparts())
    run = ml.fit(model, points.train, camel, settings=settings, device="cpu")
    assert kinds == {getattr(torch, precision)}
    assert run.model.head.weight.dtype == torch.float32
    assert ml.evaluate(run.model, points.test).worst > 0.85


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device.")
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_on_cuda(digits, precision):
    recipe = ml.recipe("camel", digits).vary(steps=200, precision=precision)
    assert (
        ml.evaluate(recipe.fit(digits, device="cuda").model, digits.test).average > 0.6
    )
