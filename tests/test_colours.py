import numpy as np
import pytest
from scipy.spatial import KDTree
from skimage.color import rgb2lab

from napari_evseg.result.pyramids import TUMOR_OPACITY, TUMOR_RGB

# On linear RGB, after Machado, Oliveira and Fernandes (2009).
EYES = {
    "usual": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


@pytest.mark.parametrize("eye", EYES)
def test_tinted_tissue_looks_like_no_bare_tissue(eye):
    def seen(colours):
        return rgb2lab(np.clip(colours**2.2 @ np.transpose(EYES[eye]), 0, 1) ** (1 / 2.2))

    amounts = np.random.default_rng(0).uniform(0, 1.6, (3000, 2))
    bare = np.exp(-amounts @ [[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
    tinted = (1 - TUMOR_OPACITY) * bare + TUMOR_OPACITY * np.divide(TUMOR_RGB, 255)
    distances, _ = KDTree(seen(bare)).query(seen(tinted))
    assert np.percentile(distances, 10) > 10  # A difference of 2 is just noticeable.
