"""What Review offers as missed tumor."""

import numpy as np
import pytest
import shapely
from known_masks import draw_probability

from napari_evseg.evidence.review import MISSED_SHARE, Standing, list_findings
from napari_evseg.result.editing import trace_region


@pytest.mark.parametrize("company", ["none", "speck", "region", "mark"])
def test_a_large_area_under_the_threshold_comes_first_whatever_it_touches(drawn, company):
    result = drawn(np.zeros((1100, 1500), bool))
    probability = np.zeros((1100, 1500), np.uint8)
    probability[20:1020, 20:1020] = 120  # 4 mm²
    probability[10:330, 1160:1480] = 100  # The fringe of the next.
    probability[20:320, 1170:1470] = 140
    if company == "speck":
        probability[500:530, 500:530] = 135
    if company == "region":
        probability[20:1020, 1020:1100] = 250
    draw_probability(result.path, probability)
    if company == "mark":
        result.editor.mark_area(shapely.box(1000, 1000, 1060, 1060), "background", "brush")
        result.refresh()

    findings = list_findings(result.regions())
    (missed,) = findings.outside
    assert findings[findings.to_review()[0]] == missed
    assert (missed.standing, missed.area_mm2) == (Standing.MISSED, pytest.approx(4, abs=0.01))
    judged = trace_region(findings.regions.mask.near_misses(MISSED_SHARE), missed.point)
    assert shapely.area(judged).sum() / 1e6 == pytest.approx(missed.area_mm2)
