"""Claims about results, which fail out loud when the prose stops being true."""


class Claims:
    """Prints a verdict on each claim. The book's tests compare those lines.

    A claim's range belongs to the parameters that it was calibrated on. With any
    others, the claim shows its value and no verdict.

    Args:
        parameters: For each parameter's name, its value now and at calibration.

    Example:
        >>> claim = Claims(profile=("quick", "quick"))
        >>> claim("ERM fails on a group", 0.64, 0.4, 0.8)
        ERM fails on a group [0.4, 0.8]: holds
        >>> claim("ERM fails on a group", 0.95, 0.4, 0.8)
        ERM fails on a group [0.4, 0.8]: FAILS (got 0.95)
        >>> Claims(profile=("smoke", "quick"))("ERM fails on a group", 0.95, 0.4, 0.8)
        ERM fails on a group: 0.95 (no verdict with another profile)
    """

    def __init__(self, **parameters: tuple[object, object]) -> None:
        self.changed = [name for name, (now, then) in parameters.items() if now != then]

    def __call__(self, text: str, value: float, low: float, high: float) -> None:
        """Say whether the value lies between low and high."""
        if self.changed:
            others = ", ".join(self.changed)
            print(f"{text}: {value:.3g} (no verdict with another {others})")
        else:
            verdict = "holds" if low <= value <= high else f"FAILS (got {value:.4g})"
            print(f"{text} [{low:g}, {high:g}]: {verdict}")
