from itertools import combinations

import numpy as np
import pytest
from scipy.spatial import KDTree
from skimage.color import deltaE_ciede2000, rgb2lab

from napari_evseg.measurements.bed import BED_RGB
from napari_evseg.measurements.front import FRONT_RGB, MARGIN_RGB
from napari_evseg.result.pyramids import TUMOR_OPACITY, TUMOR_RGB, UNREADABLE_RGB
from napari_evseg.result.records.classes import OTHER_CLASS, USUAL_CLASSES, legend_of
from napari_evseg.result.views import HATCH_RGB

STAINS = [[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]]  # Haematoxylin and eosin absorb this much.
LEGEND = legend_of([*(kind.name for kind in USUAL_CLASSES), *"abcdefghijkl"])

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
    bare = np.exp(-amounts @ STAINS)
    tinted = (1 - TUMOR_OPACITY) * bare + TUMOR_OPACITY * np.divide(TUMOR_RGB, 255)
    distances, _ = KDTree(seen(bare)).query(seen(tinted))
    assert np.percentile(distances, 10) > 10  # A difference of 2 is just noticeable.


def test_no_class_makes_pale_tissue_look_like_nuclei():
    random = np.random.default_rng(0)
    nuclei = KDTree(rgb2lab(np.exp(-random.uniform((0.6, 0), (2.5, 0.8), (1000, 2)) @ STAINS)))
    pale = np.exp(-random.uniform(0, (0.4, 1), (100, 2)) @ STAINS)
    for kind in set(LEGEND) - {OTHER_CLASS}:
        tinted = (1 - TUMOR_OPACITY) * pale + TUMOR_OPACITY * np.divide(kind.rgb, 255)
        assert np.percentile(nuclei.query(rgb2lab(tinted))[0], 10) > 12, kind


def test_no_two_things_on_the_slide_share_a_colour():
    lines = HATCH_RGB, BED_RGB, FRONT_RGB, MARGIN_RGB
    colours = [*(kind.rgb for kind in LEGEND), UNREADABLE_RGB, *lines]
    for pair in combinations(colours, 2):
        assert deltaE_ciede2000(*rgb2lab(np.divide(pair, 255))) > 10, pair
