"""Pictures that look like H&E tissue, drawn from a fixed seed so that they are always the same."""

import numpy as np
from scipy import ndimage

from src_models.windows import Floats, Pixels

_HAEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.10, 0.95, 0.30])  # densities


def drawn_tissue(count: int, side: int, mpp: float) -> Pixels:
    """Draw (count, side, side, 3) pictures that differ in their nuclei, fibres, gaps and stain."""
    random = np.random.RandomState(0)  # NumPy promises never to change this generator's numbers.
    return np.stack([_picture(random, side, mpp) for _ in range(count)])


def _picture(random: np.random.RandomState, side: int, mpp: float) -> Pixels:
    def noise(microns: float, stretch: float = 1) -> Floats:
        """Smooth noise with a spread of 1, which is stretched along a random direction."""
        y, x = np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side)
        along = y * np.cos(angle := random.uniform(0, np.pi)) + x * np.sin(angle)
        squares = y**2 + x**2 + (stretch**2 - 1) * along**2
        gain = np.exp(-2 * (np.pi * min(microns / mpp, side / 8)) ** 2 * squares)
        white = random.standard_normal((side, side))
        field = np.fft.irfft2(np.fft.rfft2(white) * gain, (side, side))
        return (field - field.mean()) / field.std()

    def above(field: Floats, level: float | Floats, sharpness: float) -> Floats:
        return np.clip((field - level) * sharpness + 0.5, 0, 1)

    nests = above(noise(14), random.uniform(-1.5, 1.5), 3)
    gaps = above(noise(random.uniform(3, 14), random.uniform(1, 2)), random.uniform(0.3, 2.5), 6)
    crowded = above(noise(random.uniform(1.2, 2.6)), random.uniform(0.3, 1), 4)
    sparse = above(noise(random.uniform(1, 1.6), random.uniform(1, 3)), random.uniform(1.3, 2.5), 4)
    nuclei = (nests * crowded + (1 - nests) * sparse) * (1 + 0.3 * noise(0.5))
    fibres = 1 + random.uniform(0.2, 0.6) * noise(random.uniform(0.4, 1), random.uniform(1, 8))
    cytoplasm = 1 + 0.2 * noise(0.6) + 0.2 * noise(2)
    haematoxylin = random.uniform(0.7, 1.8) * (nuclei + nests * random.uniform(0.05, 0.3) + 0.05)
    eosin = random.uniform(0.25, 0.8) * (nests * cytoplasm + (1 - nests) * fibres)
    density = haematoxylin[..., None] * _HAEMATOXYLIN + eosin[..., None] * _EOSIN
    light = 243 * np.exp(-(density * (1 - gaps[..., None])).clip(0))
    return np.rint(ndimage.gaussian_filter(light, (0.6, 0.6, 0))).astype(np.uint8)
