"""The pages of a slide and of a cohort, in a real browser and from plain files."""

import numpy as np
import pytest
import shapely
import synthetic
from browser import Browser
from studies import NASTY, rows_by_name, segmented_study, unwarned

import napari_evseg as evseg
from napari_evseg.measurements.bed import BED_RGB

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(scope="module")
def model(model, tmp_path_factory):
    return unwarned(model, tmp_path_factory)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def is_green(pixels):
    return pixels[..., 1] > pixels[..., 0] + 50


def test_a_slides_page_zooms_with_a_true_scale_bar_and_pins_on_its_regions(
    tmp_path, browser, drawn
):
    def on_screen(x_um, y_um):
        left, top, width, height = browser.box("#slide")
        return np.array([left + width * x_um / 1200, top + height * y_um / 800])

    def colour_at(x_um, y_um):
        return browser.screen()[(*on_screen(x_um, y_um).round().astype(int)[::-1],)]

    def check_scale_bar():
        length, unit = browser.texts("#length")[0].split()
        microns = float(length) * {"µm": 1, "mm": 1000}[unit]
        expected = microns * browser.box("#slide")[2] / 1200
        assert browser.box("#bar")[2] == pytest.approx(expected, abs=0.5)

    # The corner and the middle of a ring's box both lie outside it.
    y, x = np.indices((400, 600))
    mask = (np.abs(np.hypot(y - 200, x - 200) - 120) < 25) | (np.hypot(y - 60, x - 540) < 20)
    stroma = synthetic.paint(synthetic.layout(800, 1200, [(0, 0, 800, 1200)]))
    result = drawn(mask, synthetic.write_slide(tmp_path / "ring.tif", stroma))
    result.editor.mark_area(
        shapely.box(900, 500, 1100, 700), "background", "brush", tissue=NASTY[:30]
    )
    browser.open(evseg.export(result, tmp_path / "ring.html"))
    check_scale_bar()
    left, top, width, _ = browser.box("#slide")
    for number in (1, 2):
        tip = (browser.box(f".pin:nth-child({number})")[:2] - (left, top)) * 1200 / width
        assert result.regions().at(*tip).id == number

    assert is_green(colour_at(400, 640))
    browser.click("[data-layer=tumor]")
    assert not is_green(colour_at(400, 640))
    browser.type("m")
    is_bed = np.abs(browser.screen() - BED_RGB).sum(-1) < 30
    assert is_green(colour_at(400, 640))
    x, y = on_screen(400, 690).round().astype(int)
    assert is_bed[y - 6 : y + 6, x].any()
    plain = colour_at(1000, 600)
    browser.click("[data-layer=classes]")
    assert np.abs(colour_at(1000, 600) - plain).sum() > 50

    under_pointer = on_screen(400, 640)
    browser.mouse("mouseWheel", *under_pointer, deltaX=0, deltaY=-200, modifiers=2)
    browser.screen()
    assert browser.box("#slide")[2] == pytest.approx(2 * width, rel=0.01)
    assert on_screen(400, 640) == pytest.approx(under_pointer, abs=2)
    browser.drag(under_pointer, under_pointer + np.array([60, -90]))
    assert on_screen(400, 640) - under_pointer == pytest.approx([60, -90], abs=2)
    check_scale_bar()
    browser.click("#region-2 button")
    viewer = browser.box("#viewer")
    assert on_screen(1080, 120) == pytest.approx(viewer[:2] + viewer[2:] / 2, abs=8)
    check_scale_bar()
    browser.click(".pin:nth-child(2) a")
    assert browser.value("location.hash") == "#region-2"

    (methods,) = browser.texts("#methods")
    for fact in (
        "napari-evseg 0.",
        "the model tiny",
        "1 manual edit",
        NASTY[:30],
        "Evidence-Guided",
    ):
        assert fact in methods
    assert (browser.faults, browser.value("document.title")) == ([], "ring.tif: tumor segmentation")


def test_a_cohorts_page_sorts_plots_and_links_and_keeps_text_as_text(tmp_path, browser, model, cli):
    def names():
        return "".join(name[0] for name in browser.texts("#gallery h3"))

    cohort = segmented_study(tmp_path, model)
    cohort.review("cleo.tif", "fail", note=NASTY)
    cli("export", cohort.folder, "--format", "html", "--with-failed", status=3)
    out = (cohort.folder / "exports").rename(tmp_path / "sent #1")
    assert str(tmp_path) not in (out / "index.html").read_text("utf-8")
    browser.open(out / "index.html")
    assert (names(), browser.texts(".note")) == ("tabc", [NASTY])
    assert browser.texts("#methods") == [cohort.methods(with_failed=True)]
    assert (out / "methods.txt").read_text("utf-8") == cohort.methods(with_failed=True) + "\n"

    # Each dot lies where the axis says that its number is.
    ticks = browser.value(
        "[...document.querySelectorAll('#plot text[text-anchor=end]')]"
        ".map(one => [one.getAttribute('y') - 4, +one.textContent])"
    )
    dots = browser.value(
        "[...document.querySelectorAll('circle')].map(one => +one.getAttribute('cy'))"
    )
    percents = [row.tumor_percent for row in cohort.rows(with_failed=True)[:3]]
    assert np.polyval(np.polyfit(*np.transpose(ticks), 1), dots) == pytest.approx(percents)
    assert len(browser.texts("circle.fail")) == 1
    browser.choose("#against", "arm")
    assert [text for text in browser.texts("#plot text") if "n =" in text] == ["n = 1", "n = 1"]
    browser.click("circle.fail")
    assert browser.texts(":target h3") == ["cleo.tif"]

    browser.choose("#sort", "patient")
    assert names() == "ctba"
    browser.choose("#sort", "Tumor %")
    browser.click("#reverse")
    assert names() == "cbat"
    browser.click("#as-table")
    assert NASTY in browser.texts("#sheet td")
    browser.click("#sheet th")
    assert browser.texts("#sheet td:first-child")[0] == "anna.tif"
    browser.click("#as-table")
    browser.choose("#filter", "To review")
    assert names() == "abt"
    browser.click("#search")
    browser.type("p9")
    assert (names(), len(browser.texts("circle"))) == ("b", 1)
    browser.click("#gallery article:not([hidden]) img")
    browser.wait_for_page()
    assert f"{rows_by_name(cohort)['bert'].tumor_percent:.1f}%" in browser.texts(".figures b")
    assert is_green(browser.screen()).mean() > 0.05
    assert (browser.faults, browser.texts("h1")) == ([], ["bert.tif"])


def test_a_cohort_with_nothing_segmented_has_a_page_and_another_index_is_kept(tmp_path, browser):
    (tmp_path / "slides.csv").write_text("slide\na.svs\nb.svs\n")
    cohort = evseg.Cohort(tmp_path / "results", slides=tmp_path / "slides.csv")
    for _ in range(2):
        index = evseg.export(cohort, tmp_path / "out", formats=["none"]).with_name("index.html")
    browser.open(index)
    assert browser.texts("#methods") == ["Of 2 slides, 2 had not been segmented."]
    assert (browser.texts("circle"), browser.faults) == ([], [])
    index.write_text("The lab's own page")
    with pytest.raises(evseg.EvsegError, match="unchanged export"):
        evseg.export(cohort, tmp_path / "out")
