"""How a screening test fares when a shortcut is pasted on the cases it must catch."""

from functools import partial

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from modellens._runtime import Device
from modellens.data import GroupedData, with_patches, with_real_patches
from modellens.metrics.evaluation import logits


def patch_probe(
    model: nn.Module,
    val: GroupedData,
    data: GroupedData,
    *,
    specificity: float = 0.8,
    donors: GroupedData | None = None,
    device: Device = None,
) -> dict[str, float]:
    """Measure a model of skin lesions on the group that the data lacks.

    No malignant lesion has a patch, so this puts one on each, and counts how many are
    still caught.

    Args:
        model: A classifier of benign (class 0) against malignant (class 1).
        val: Validation data, which sets the threshold.
        data: The data to score.
        specificity: The share of benign validation images that score under the
            threshold.
        donors: Held-out images whose real patches are pasted, as by
            `modellens.data.with_real_patches`. By default, patches are drawn.
        device: Where to run the model. By default, the fastest device.

    Returns:
        ``sensitivity``, the share of malignant images that are caught at the threshold;
        ``pasted``, the same with a patch on each; ``specificity``, the share of benign
        images that pass; ``pasted_specificity``, that of the patch-free ones once they
        are given a patch; ``plain_auroc``, the AUROC on images without a patch; and
        ``pasted_auroc``, the same when only the malignant ones are given one.
    """

    def scores(images: GroupedData) -> Tensor:
        return logits(model, images, device=device).diff()[:, 0]

    threshold = scores(val[val.y == 0]).quantile(specificity)
    score, ill, plain = scores(data), data.y == 1, data.z == 0
    paste = (
        with_patches if donors is None else partial(with_real_patches, donors=donors)
    )
    pasted, well = scores(paste(data[ill])), score[plain & ~ill]
    pasted_well = scores(paste(data[plain & ~ill]))
    is_pasted = torch.arange(len(pasted) + len(well)) < len(pasted)
    return {
        "specificity": float((score[~ill] <= threshold).float().mean()),
        "sensitivity": float((score[ill] > threshold).float().mean()),
        "pasted": float((pasted > threshold).float().mean()),
        "pasted_specificity": float((pasted_well <= threshold).float().mean()),
        "plain_auroc": float(roc_auc_score(ill[plain], score[plain])),
        "pasted_auroc": float(roc_auc_score(is_pasted, torch.cat([pasted, well]))),
    }
