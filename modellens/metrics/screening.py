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

    The threshold is the score under which that share of the benign validation images
    fall. At it, ``sensitivity`` is the share of malignant images that are caught, and
    ``pasted`` the same with a patch drawn on each. ``specificity`` is the share of
    benign images that pass, and ``plain_auroc`` the AUROC on images without a patch.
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
