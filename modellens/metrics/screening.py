"""How a screening test fares when a shortcut is pasted on the cases it must catch."""

from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from modellens._runtime import Device
from modellens.data import GroupedData, with_patches
from modellens.metrics.evaluation import logits


def patch_probe(
    model: nn.Module,
    val: GroupedData,
    data: GroupedData,
    *,
    specificity: float = 0.8,
    device: Device = None,
) -> dict[str, float]:
    """Measure a model of skin lesions on the group that the data lacks.

    No malignant lesion has a patch, so this draws one on each, and counts how many are
    still caught.

    Args:
        model: A classifier of benign (class 0) against malignant (class 1).
        val: Validation data, which sets the threshold.
        data: The data to score.
        specificity: The share of benign validation images that score under the
            threshold.
        device: Where to run the model. By default, the fastest device.

    Returns:
        ``sensitivity``, the share of malignant images that are caught at the threshold;
        ``pasted``, the same with a patch drawn on each; ``specificity``, the share of
        benign images that pass; and ``plain_auroc``, the AUROC on images without a
        patch.
    """

    def scores(images: GroupedData) -> Tensor:
        return logits(model, images, device=device).diff()[:, 0]

    threshold = scores(val[val.y == 0]).quantile(specificity)
    score, ill, plain = scores(data), data.y == 1, data.z == 0
    return {
        "specificity": float((score[~ill] <= threshold).float().mean()),
        "sensitivity": float((score[ill] > threshold).float().mean()),
        "pasted": float((scores(with_patches(data[ill])) > threshold).float().mean()),
        "plain_auroc": float(roc_auc_score(ill[plain], score[plain])),
    }
