"""The error for a method that uses groups without having said that it needs them.

`fit` would otherwise hand it one subgroup, and its group loss would quietly become a
loss over the classes.
"""

from typing import Any, NoReturn

from torch import Tensor


def refuse() -> NoReturn:
    """Say how to declare what a method needs."""
    raise ValueError(
        "This method uses groups, but fit hid the subgroups because it does not ask "
        'for them. Add needs = "subgroups" to its class, or needs = "classes" if each '
        "class is meant to be one group."
    )


class Withheld(Tensor):
    """Stands in for a batch's subgroup or group codes. Any use of it is that error."""

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        refuse()
