"""How well inferred groups match the true ones."""

import numpy as np
from sklearn.metrics import homogeneity_completeness_v_measure

from modellens._labels import check_lengths
from modellens.data import GroupedData


def cluster_quality(inferred: GroupedData, truth: GroupedData) -> dict[str, float]:
    """Compare two groupings of the same examples, as in TOFU's Table 4.

    ``homogeneity`` is 1 if no cluster mixes true subgroups, ``completeness`` is 1 if
    no true subgroup is split, and ``v_measure`` is their harmonic mean. Each is found
    within every class, and then averaged over the classes.

    Args:
        inferred: The examples, with the inferred clusters as their subgroups.
        truth: The same examples in the same order, with their true subgroups.

    Returns:
        Those three figures by name, each from 0 to 1.
    """
    check_lengths(inferred=inferred, truth=truth)
    if not (inferred.has_subgroups and truth.has_subgroups):
        raise ValueError("Cluster quality needs subgroups in both groupings.")
    classes = (truth.y == y for y in truth.y.unique())
    scores = [
        homogeneity_completeness_v_measure(truth.z[rows], inferred.z[rows])
        for rows in classes
    ]
    names = ("homogeneity", "completeness", "v_measure")
    return dict(zip(names, np.mean(scores, axis=0).tolist(), strict=True))
