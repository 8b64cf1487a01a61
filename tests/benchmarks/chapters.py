"""What the measures that shorten the slowest chapters are worth."""

from joblib import Parallel, delayed

import modellens as ml
from tests.benchmarks.speed import interleaved


def _row(measure, seconds):
    ratio = seconds["plain"] / seconds["ours"]
    figures = f"{seconds['ours']:.1f} against {seconds['plain']:.1f}"
    return measure, figures, f"{ratio:.2f}", "above 1", ratio > 1


def generators():
    data = ml.data.mnist_correlation(profile="smoke", correlation=0.5).train
    kinds = ml.translate.AugmentedCycleGAN, ml.translate.DAGAN, ml.translate.StarGAN
    settings = ml.translate.GANSettings(steps=150)

    def fit(jobs):
        fits = (kind(settings=settings).fit for kind in kinds)
        Parallel(jobs, max_nbytes=None)(delayed(f)(data, device="cpu") for f in fits)

    seconds = interleaved({"ours": lambda: fit(3), "plain": lambda: fit(1)}, rounds=1)
    yield _row("Seconds to fit three generators, side by side against in turn", seconds)
