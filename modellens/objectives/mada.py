"""M-ADA (Qiao et al., arXiv 2003.13216): adversarial domain augmentation."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from modellens._adapter import as_logits, unwrapped
from modellens._aliases import formerly
from modellens._runtime import device_of, evaluating
from modellens.data import Batch, GroupedData
from modellens.models import with_features
from modellens.objectives.base import Losses, Objective, Step


class AutoEncoder(nn.Module):
    """A Wasserstein auto-encoder. Its error is high on inputs unlike the data."""

    def __init__(self, size: int, hidden: int = 64, code: int = 20) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Flatten(), nn.Linear(size, hidden), nn.ReLU(), nn.Linear(hidden, code)
        )
        self.decoder = nn.Sequential(
            nn.Linear(code, hidden), nn.ReLU(), nn.Linear(hidden, size)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return each input's mean squared error, and its code."""
        code = self.encoder(x)
        return (self.decoder(code) - x.flatten(1)).square().mean(1), code

    def loss(self, x: Tensor) -> Tensor:
        """The error, plus a kernel distance between the codes and Gaussian noise."""
        errors, code = self(x)
        noise, scale = torch.randn_like(code), 2 * code.shape[1]

        def kernel(a: Tensor, b: Tensor) -> Tensor:
            return (scale / (scale + (a[:, None] - b).square().sum(2))).mean()

        distance = kernel(code, code) + kernel(noise, noise) - 2 * kernel(code, noise)
        return errors.mean() + 0.1 * distance


@formerly(constraint_weight="stay", relaxation_weight="stray")
class MADALoss(Objective):
    """M-ADA's loss on real and adversarial examples. See `modellens.MADA`.

    Three times in the first half of training, gradient ascent turns real examples into
    a domain that is hard, has the same labels and looks new. The paper calls it
    fictitious. From then on, each step takes a trial step on the real batch, and asks
    that the result do well on fictitious examples too. The auto-encoder learns
    alongside, from both kinds.

    Source: Qiao et al., Learning to Learn Single Domain Generalization,
    arXiv 2003.13216.

    Args:
        constraint_weight: Keeps an adversarial example's features near its original's,
            so that its label stays true. The paper's alpha. Formerly ``stay``.
        relaxation_weight: Rewards inputs that the auto-encoder reconstructs badly, so
            that they leave the training domain. The paper's beta. Formerly ``stray``.
        ascent_steps: How many steps of gradient ascent make an adversarial example.
        ascent_rate: The size of those steps, on each example's own loss. The default is
            the authors' rate of 1 on the mean of 32.
        inner_rate: The learning rate of the trial step.
        examples: How many examples to make in each round.
    """

    ROUNDS = 3
    #: The most input values that ascend at once: 32 photographs, or all the digits.
    VALUES_AT_ONCE = 32 * 3 * 224 * 224
    second_order = True
    fictitious: Tensor  # the paper's word for the adversarial examples
    labels: Tensor

    def __init__(
        self,
        constraint_weight: float = 1.0,
        relaxation_weight: float = 2000.0,
        ascent_steps: int = 25,
        ascent_rate: float = 1 / 32,
        inner_rate: float = 1e-3,
        examples: int = 256,
    ) -> None:
        super().__init__()
        self.constraint_weight = constraint_weight
        self.relaxation_weight = relaxation_weight
        self.ascent_steps, self.ascent_rate = ascent_steps, ascent_rate
        self.inner_rate, self.examples = inner_rate, examples

    def setup(self, model: nn.Module, data: GroupedData) -> None:
        """Create the auto-encoder, and room for every round's examples.

        Args:
            model: The network in training.
            data: The training data.
        """
        with_features(model, "M-ADA")
        one, n = data.x[0], self.ROUNDS * self.examples
        if not one.is_floating_point():
            raise ValueError("M-ADA needs continuous inputs, which token ids are not.")
        self.autoencoder = AutoEncoder(one.numel())
        self.register_buffer("fictitious", torch.zeros(n, *one.shape))
        self.register_buffer("labels", torch.zeros(n, dtype=torch.long))

    def made(self, index: int, total: int) -> int:
        """Return how many fictitious examples exist at a step.

        Args:
            index: The number of steps already taken.
            total: The number of steps in the whole run.

        Returns:
            The examples of all rounds so far.
        """
        return self.examples * min(self.ROUNDS, 2 * self.ROUNDS * index // total)

    def refresh(self, model: nn.Module, data: GroupedData, step: Step) -> None:
        """Make a new domain, if one is due.

        Args:
            model: The network in training.
            data: The training data.
            step: Where training stands.
        """
        start = self.made(max(0, step.index - 1), step.total)
        stop = self.made(step.index, step.total)
        if stop > start:
            real = data.batch(torch.randint(len(data), (stop - start,)))
            real = real.to(device_of(model))
            # Each example ascends on its own loss, so parts give the same result.
            size = max(1, self.VALUES_AT_ONCE // real.x[0].numel())
            parts = zip(real.x.split(size), real.y.split(size), strict=True)
            made = [self.ascend(model, x, y) for x, y in parts]
            self.fictitious[start:stop] = torch.cat(made)
            self.labels[start:stop] = real.y

    def ascend(self, model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        """Make fictitious examples by gradient ascent on real ones.

        Args:
            model: The network in training.
            x: Real inputs, ``(n, ...)``.
            y: Their labels, which the new examples keep.

        Returns:
            New inputs of the same shape, detached.
        """
        with evaluating(with_features(model, "M-ADA"), x.device) as model:
            original = model.encoder(x).detach()
            for _ in range(self.ascent_steps):
                x = x.detach().requires_grad_()
                features = model.encoder(x)
                objective = (
                    F.cross_entropy(
                        as_logits(model.head(features)), y, reduction="none"
                    )
                    - self.constraint_weight * (features - original).square().mean(1)
                    + self.relaxation_weight * self.autoencoder(x)[0]
                )
                (gradient,) = torch.autograd.grad(objective.sum(), x)
                x = x + self.ascent_rate * gradient
        return x.detach()

    def forward(self, model: nn.Module, batch: Batch, step: Step) -> Losses:
        """Return the real loss, the adapted model's, and the auto-encoder's.

        Args:
            model: The network in training.
            batch: The step's examples.
            step: Where training stands.

        Returns:
            The losses "classification", "fictitious" and "auto-encoder".
        """
        real = F.cross_entropy(model(batch.x), batch.y)
        x, adapted_loss = batch.x, torch.zeros_like(real)
        if made := self.made(step.index, step.total):
            rows = torch.randint(made, (len(x),))
            model = unwrapped(model)
            weights = {k: v for k, v in model.named_parameters() if v.requires_grad}
            gradients = torch.autograd.grad(
                real, list(weights.values()), create_graph=True, materialize_grads=True
            )
            adapted = {
                name: weights[name] - self.inner_rate * gradient
                for name, gradient in zip(weights, gradients, strict=True)
            }
            logits = torch.func.functional_call(model, adapted, self.fictitious[rows])
            adapted_loss = F.cross_entropy(as_logits(logits), self.labels[rows])
            x = torch.cat([x, self.fictitious[rows]])[::2]
        return {
            "classification": real,
            "fictitious": adapted_loss,
            "auto-encoder": self.autoencoder.loss(x),
        }
