"""Evidence by place: what is shown for a region and a spot, and when nothing is."""

import json

import numpy as np
import pytest
from known_masks import draw_probability
from reading import FAT, GLANDS, REWORDED, SHEETS, STROMA, reading_of, with_readings
from scipy import ndimage

import napari_evseg as evseg
from napari_evseg.evidence import finding, wording
from napari_evseg.evidence.places import best_spots, spot_at
from napari_evseg.result import pyramids
from napari_evseg.result.records.frames import Point
from napari_evseg.result.store import layout
from src_models.evseg.evidence.bank import Bank, Statement
from src_models.evseg.evidence.readings import STRONGLY_AGAINST, Fit, Reader, track_record
from src_models.windows import Box

TUMOR, BENIGN, GLASS = Point(320, 280), Point(540, 470), Point(900, 100)


@pytest.fixture
def read(copy):
    with_readings(copy.path)
    return evseg.open_result(copy.path)


def shown(statements):
    return [one["text"] for one in wording.only_shown(statements)]


def test_a_region_shows_only_what_is_reliable_and_one_wording_of_it(read):
    region = read.regions()[0]
    assert (shown(region.positive), shown(region.negative)) == ([SHEETS], [])
    by_text = {one["text"]: one for one in region.positive + region.negative}
    assert region.positive[0]["share"] > 0.8 < region.positive[0]["confidence"]
    assert min(by_text[text]["share"] for text in (GLANDS, REWORDED)) > 0.8
    assert by_text[FAT]["confidence"] < 0.01
    assert sum(one["confidence"] is not None for one in by_text.values()) == 5
    scores = [one["score"] for one in region.positive[1:]]
    assert scores == sorted(scores, reverse=True)


def test_a_model_without_readings_shows_no_statement(result):
    region = result.regions()[0]
    for side in (region.positive, region.negative):
        assert shown(side) == []
        assert {one["confidence"] for one in side} == {None}
    assert region.doubt == pytest.approx(1 - region.probability, abs=1e-3)
    assert result.evidence.places() is None


@pytest.mark.parametrize("seed", range(3))
def test_shares_are_exact_across_chunks(monkeypatch, drawn, slide_path, result, seed):
    monkeypatch.setattr(pyramids, "CHUNK", 128)
    monkeypatch.setattr(layout, "FEATURE_CHUNK", 8)
    noise = np.random.default_rng(seed).normal(size=result.mask[0].shape)
    mask = ndimage.gaussian_filter(noise, 25) > 0
    made = drawn(mask, slide_path)
    with_readings(made.path)
    regions, places = made.regions(), made.evidence.places()
    whole = places.confidence(places.cells.whole)
    cells = np.ix_(
        *(((np.arange(size) + 0.5) // places.cells.pixels).astype(int) for size in mask.shape)
    )
    by_pixel, parts = whole[..., 5][cells], ndimage.label(mask)[0]
    for index in range(len(regions)):
        own = by_pixel[parts == parts[made.frame.pixel_at(regions.point_in(index))]]
        own = own[~np.isnan(own)]
        wanted = (own >= 0.5).mean() if own.size else np.nan
        np.testing.assert_allclose(regions.fit.share[index, 5], wanted, atol=2e-3)
    fine = finding.heat_map(made, places, 5).confidence
    is_tissue = ~np.isnan(fine)
    np.testing.assert_allclose(fine[is_tissue], whole[is_tissue, 5], atol=1e-4)
    assert is_tissue.sum() > 0.7 * np.isfinite(whole[..., 5]).sum()
    monkeypatch.setattr(finding, "MAX_CELLS_A_SIDE", 25)
    coarse = finding.heat_map(made, places, 5)
    step = round(coarse.downsample / places.cells.pixels)
    np.testing.assert_array_equal(coarse.confidence, fine[::step, ::step])
    assert step > 1


def test_a_spot_outside_the_mask_says_what_it_resembles_and_glass_says_nothing(read):
    tumor, benign, glass = (spot_at(read.mask_at(), point) for point in (TUMOR, BENIGN, GLASS))
    assert (tumor.is_tumor, shown(tumor.positive), shown(tumor.negative)) == (True, [SHEETS], [])
    assert (benign.is_tumor, shown(benign.positive), shown(benign.negative)) == (
        False,
        [],
        [STROMA],
    )
    assert glass is spot_at(read.mask_at(), Point(-50, 9e6)) is None


def test_the_best_spot_lies_in_its_region_and_fits(read):
    regions, places = read.regions(), read.evidence.places()
    for index in range(2):
        point = best_spots(regions, index)[SHEETS]
        assert regions.index_at(*point) == index
        assert (
            places.confidence(places.cells.at(point))[0, 0, 5] >= regions.fit.confidence[index, 5]
        )


def test_a_region_that_looks_like_a_mimic_is_doubted_first(read):
    box = Box(220, 240, 250, 290)
    draw_probability(read.path, np.full(box.shape, 255, np.uint8), box)
    regions = read.regions()
    false = regions.index_at(*BENIGN)
    assert regions.probabilities[false] == regions.probabilities.max()
    assert shown(regions[false].negative) == [STROMA]
    assert regions.doubts[false] > 1 - regions.probabilities[false]
    assert regions[false].against > STRONGLY_AGAINST > regions[0].against
    assert (regions[false].resembles, regions[0].resembles) == (STROMA, SHEETS)


def test_a_statement_is_shown_only_in_the_setting_where_it_holds(read):
    draw_probability(read.path, np.full((30, 50), 255, np.uint8), Box(220, 240, 250, 290))
    path = read.path / layout.BANK / ".zattrs"
    bank = json.loads(path.read_text())
    bank["negative"][5]["reading"] |= {"tumor_cut": None, "tumor_reliability": 0.3}
    path.write_text(json.dumps(bank))
    region = read.regions().at(*BENIGN)
    assert (shown(region.negative), region.against) == ([], 0)
    draw_probability(read.path, np.zeros((30, 50), np.uint8), Box(220, 240, 250, 290))
    assert shown(spot_at(read.mask_at(), BENIGN).negative) == [STROMA]
    reading = read.evidence.scorer().bank.readings[STROMA]
    assert "30%" in track_record(reading)
    assert "90%" in track_record(reading, is_tumor=False)


def test_the_command_prints_shown_statements_and_any_spot(cli, read):
    printed = cli("evidence", read.path).stdout
    first = read.regions()[0].positive[0]
    figures = f"confidence {first['confidence']:.2f}, fits {first['share']:.0%} of it"
    assert (f"  positive  {SHEETS} ({figures})\n" in printed, GLANDS in printed) == (True, False)
    assert "too unsure to show" in cli("evidence", read.path, "--top", 96).stdout
    assert STROMA in cli("evidence", read.path, "--at", "540,470").stdout
    answer = json.loads(cli("evidence", read.path, "--at", "540,470", "--json").stdout)
    assert (answer["regions"], shown(answer["spot"]["negative"])) == ([], [STROMA])


@pytest.mark.parametrize("suffix", [".csv", ".geojson", ".html"])
def test_exports_carry_only_shown_statements_and_name_their_author(tmp_path, read, suffix):
    evseg.export(read, out := tmp_path / f"out{suffix}")
    text = out.read_text("utf-8")
    assert [one.text for one in read.evidence.scorer().statements if one.text in text] == [SHEETS]
    assert "model-written" in text


def test_nothing_is_shown_for_too_small_a_share_but_an_artifact():
    weights = np.zeros(193)
    statements = [
        Statement(text=text, reading=reading_of(weights, meaning=number))
        for number, text in enumerate(("Cells form sheets.", "A fold lies across it."))
    ]
    reader = Reader(Bank(positive=statements[:1], negative=statements[1:]))
    fits = (Fit(np.full(2, 0.9), np.full(2, share)) for share in (0.05, 0.2, 0.4))
    assert [reader.shown(fit) for fit in fits] == [[], [1], [0, 1]]


def test_odds_change_within_tumor_only():
    reading = reading_of(np.zeros(193)).model_copy(update={"tumor_odds": 3})
    bank = Bank(positive=[Statement(text=SHEETS)], negative=[Statement(text=FAT, reading=reading)])
    fits = [Reader(bank, is_tumor=inside).fit_of(np.full((1, 2), 0.4)) for inside in (False, True)]
    assert [fit.share[1] for fit in fits] == [0, 1]
    assert [fit.confidence[1] for fit in fits] == pytest.approx([0.4, 2 / 3])


@pytest.mark.parametrize("packed", ["AAAA", "not base64!"])
def test_damaged_readings_are_named(read, packed):
    path = read.path / layout.BANK / ".zattrs"
    bank = json.loads(path.read_text())
    bank["positive"][5]["reading"]["packed_weights"] = packed
    path.write_text(json.dumps(bank))
    with pytest.raises(evseg.EvsegError, match=r"positive\.5\.reading"):
        read.evidence.scorer()
