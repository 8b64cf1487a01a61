"""The identities and bounds of CAMEL's theory, on seeded random distributions."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

from modellens.metrics import theorem_terms
from modellens.objectives import js_divergence


@pytest.fixture(params=range(10))
def draw(request):
    """Draw distributions over the last dimension, from nearly flat to very peaked."""
    rng, spread = np.random.default_rng(request.param), 0.2 + request.param

    def distributions(*shape):
        return torch.tensor(spread * rng.normal(size=shape)).softmax(-1)

    return distributions


def js(*distributions):
    return js_divergence(torch.stack(distributions, dim=1).log())


def information(joint):
    """The mutual information of a two-way table, from its entropies."""
    return entropy(joint.sum(0)) + entropy(joint.sum(1)) - entropy(joint.flatten())


def test_the_root_of_js_is_scipys_metric(draw):
    p, q, r = draw(3, 200, 4)
    assert js(p, q).numpy() == approx(jensenshannon(p, q, axis=1) ** 2, abs=1e-9)
    assert (js(p, r).sqrt() <= js(p, q).sqrt() + js(q, r).sqrt() + 1e-7).all()


def test_lemma_1_no_probe_beats_the_true_posterior(draw):
    joint = draw(12).view(4, 3)  # features by subgroups, within one class

    def estimate(probe):
        return entropy(joint.sum(0)) + float((joint * probe.log()).sum())

    assert estimate(draw(4, 3)) <= information(joint)
    assert estimate(joint / joint.sum(1, keepdim=True)) == approx(information(joint))


@pytest.mark.parametrize("k", [2, 3])
def test_lemma_2_information_within_coupled_sets_is_js(draw, k):
    predictions = draw(20, k, 3)  # coupled sets of one class, subgroups, classes
    within_sets = js_divergence(predictions.log())
    assert within_sets.tolist() == approx(
        [information(p / k) for p in predictions], abs=1e-9
    )
    assert within_sets.mean() >= information(predictions.mean(0) / k)


def test_lemma_3_the_best_critic_scores_js_minus_log_2(draw):
    p, q = draw(2, 50, 6)

    def value(for_real, for_fake):
        return (p * for_real.log() + q * for_fake.log()).sum(1) / 2

    best = value(p / (p + q), q / (p + q))
    assert best.numpy() == approx(js(p, q).numpy() - math.log(2))
    assert (value(*draw(50, 6, 2).unbind(2)) <= best).all()


def test_a_classifier_cannot_increase_js(draw):
    (p, q), classifier = draw(2, 50, 6), draw(6, 2)
    assert (js(p @ classifier, q @ classifier) <= js(p, q) + 1e-12).all()


def test_theorem_1_holds_for_every_example(draw):
    true, translated = draw(2, 500, 2, 3).log()
    terms = theorem_terms(true, translated)
    assert (terms["information"] <= terms["bound"] + 1e-12).all()
    perfect = theorem_terms(true, true)
    assert perfect["bound"].tolist() == approx(
        perfect["information"].tolist(), abs=1e-7
    )


def test_theorem_terms_by_hand():
    a, b = [0.8, 0.2], [0.4, 0.6]
    terms = theorem_terms(torch.tensor([[a, a]]).log(), torch.tensor([[a, b]]).log())
    d = 0.086305
    assert terms.iloc[0].tolist() == approx([0, d, 0, d, 4 * d], abs=1e-5)


def test_metrics_never_import_objectives():
    code = "import sys, modellens.metrics; print('modellens.objectives' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"
