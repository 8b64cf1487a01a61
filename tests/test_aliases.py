import inspect
from dataclasses import FrozenInstanceError, dataclass, replace

import pytest
from torch import nn

from modellens._aliases import formerly


@formerly("Old", rate="speed")
@dataclass(frozen=True)
class New:
    rate: float = 1.0
    steps: int = 2


def test_an_old_keyword_sets_the_current_field():
    assert New(speed=3.0) == New(rate=3.0) == New(3.0)
    assert New(rate=3.0).speed == 3.0
    assert replace(New(), speed=4.0) == replace(New(), rate=4.0) == New(4.0)


def test_only_current_names_are_shown():
    assert list(inspect.signature(New).parameters) == ["rate", "steps"]
    assert repr(New(speed=3.0)) == "New(rate=3.0, steps=2)"
    assert New.former_names == {"rate": "speed", "New": "Old"}


def test_unknown_keywords_and_changes_are_still_refused():
    with pytest.raises(TypeError, match="pace"):
        New(pace=1)
    with pytest.raises(FrozenInstanceError):
        New().speed = 2.0


def test_a_decorated_subclass_takes_its_parents_old_keywords():
    @formerly(width="size")
    @dataclass(frozen=True)
    class Wider(New):
        width: int = 0

    assert Wider(speed=3.0, size=5) == Wider(3.0, 2, 5)
    assert Wider.former_names == {"rate": "speed", "width": "size"}


def test_setting_an_old_attribute_of_a_module_sets_the_current_one():
    @formerly(rate="speed")
    class Loss(nn.Module):
        def __init__(self, rate=1.0):
            super().__init__()
            self.rate = rate

    loss = Loss(speed=2.0)
    loss.speed += 1
    assert loss.rate == 3.0


def test_a_subclass_can_change_a_default_under_its_old_name():
    @dataclass(frozen=True)
    class Fast(New):
        speed: float = 9.0

    assert (Fast().rate, Fast().speed, Fast(2.0).speed) == (9.0, 9.0, 2.0)
