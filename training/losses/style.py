"""Text-conditioned feature-style regularisation, Eqs. 19 to 23. It exists only in training."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from src_models.config import TUMOR

LEVELS = 4
LATENT_WIDTH = 128
TEMPERATURE = 0.1


class StyleGenerator(nn.Module):
    """G of Eq. 20: draws style features from a map of text embeddings, with their KL term."""

    def __init__(self, text_width: int, encoder_width: int) -> None:
        super().__init__()
        self.mean = nn.Conv2d(text_width, LATENT_WIDTH, 1)
        self.log_variance = nn.Conv2d(text_width, LATENT_WIDTH, 1)
        self.decode = nn.Conv2d(LATENT_WIDTH, encoder_width, 1)

    def forward(self, text_map: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.mean(text_map).float(), self.log_variance(text_map).float()
        latent = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).mean() / 2
        return self.decode(latent), divergence


class StyleBranch(nn.Module):
    """Gives the encoder's features a random organ's style, so that the head overlooks style."""

    class_texts: Tensor

    def __init__(self, templates: Tensor, encoder_width: int, probability: float) -> None:
        """`templates` is (organs, 2 classes, phrasings, text width)."""
        super().__init__()
        organs, _, _, text_width = templates.shape
        self.probability = probability
        self.register_buffer(
            "class_texts", F.normalize(templates.mean(2), dim=-1), persistent=False
        )
        levels = range(LEVELS)
        self.generators = nn.ModuleList(StyleGenerator(text_width, encoder_width) for _ in levels)
        self.projections = nn.ModuleList(nn.Conv2d(encoder_width, encoder_width, 1) for _ in levels)
        self.prototypes = nn.Parameter(torch.randn(organs, encoder_width))

    def forward(
        self, features: list[Tensor], labels: Tensor, organs: Tensor
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Return the regenerated features, and the three terms of Eq. 23 as means over levels."""
        sampled = torch.randint_like(organs, len(self.prototypes))
        alpha, dice = torch.rand(2, len(organs), 1, 1, 1, device=organs.device)
        alpha = alpha * (dice < self.probability)
        own_text, sampled_text = (
            self.text_map(domain, labels, features[0].shape[2:]) for domain in (organs, sampled)
        )
        regenerated, terms = [], []
        for feature, generate, project in zip(
            features, self.generators, self.projections, strict=True
        ):
            own_style, own_divergence = generate(own_text)  # Eq. 20
            sampled_style, sampled_divergence = generate(sampled_text)
            image_style = project(feature)  # Eq. 21
            regenerated.append(feature + alpha * (sampled_style - image_style).detach())  # Eq. 22
            reconstruction = F.smooth_l1_loss(own_style.float(), image_style.float())
            contrast = self.contrast(
                torch.cat([image_style, own_style, sampled_style]),
                torch.cat([organs, organs, sampled]),
            )
            divergence = (own_divergence + sampled_divergence) / 2
            terms.append(torch.stack([reconstruction, divergence, contrast]))
        names = ("style_vae", "style_kl", "style_prototype")
        return regenerated, dict(zip(names, torch.stack(terms).mean(0), strict=True))

    def text_map(self, organs: Tensor, labels: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Eq. 19: the embedding of each cell's class in its organ.

        Interpolation is linear, so the labels are resized in place of the texts.
        """
        tumor = F.interpolate((labels == TUMOR)[:, None].float(), shape, mode="bilinear")
        background_text, tumor_text = self.class_texts[organs, :, :, None, None].unbind(1)
        return torch.lerp(background_text, tumor_text, tumor)

    def contrast(self, styles: Tensor, organs: Tensor) -> Tensor:
        """Return the InfoNCE loss against the organs' prototypes. With one organ it is 0."""
        pooled = F.normalize(styles.float().mean((2, 3)), dim=-1)
        cosines = pooled @ F.normalize(self.prototypes, dim=-1).T
        return F.cross_entropy(cosines.float() / TEMPERATURE, organs)
