"""Lists of slides as other programs write them."""

import pytest

import napari_evseg as evseg
from napari_evseg.cohort import listing
from napari_evseg.cohort.listing import list_slides

CODE = "11111111-aaaa-4bbb-8ccc-000000000001"
FILES = (
    "wsis/a.svs",
    "masks/a.jpg",
    f"{CODE}/TCGA-1.{CODE}.svs",
    "x/b.ome.tif",
    "x/c.svs",
    "y/c.svs",
)


@pytest.fixture
def listed(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def read(text, *others, name="list.csv"):
        (tmp_path / name).write_text(text)
        return list_slides([str(tmp_path / one) for one in (name, *others)])

    return read


@pytest.mark.parametrize(
    ("name", "text", "file"),
    [
        ("trident.csv", "wsi,mpp\nwsis/a.svs,1", 0),
        ("trident.csv", "wsi,mpp\na.svs,1", 0),
        ("clam.csv", "case_id,slide_id,label\nP1,a,x", 0),
        ("clam.csv", "slide_id\nTCGA-1", 2),
        ("gdc_manifest.txt", f"id\tfilename\tmd5\n{CODE}\tTCGA-1.{CODE}.svs\t0", 2),
        ("slideflow.csv", "patient,slide\nP1,b", 3),
        ("own.csv", "slide_id,path\nb,x/c.svs", 4),
    ],
)
def test_slides_are_found_also_without_folder_or_suffix(listed, tmp_path, name, text, file):
    (one,) = listed(text, name=name)
    assert (one.place, one.fault) == (tmp_path / FILES[file], "")


def test_a_name_of_two_slides_is_not_guessed_unless_their_folder_is_given(listed, tmp_path):
    assert "may mean" in listed("slide_id\nc")[0].fault
    (one,) = listed("slide_id,patient\nc,P1", "y")
    assert (one.place, one.columns) == (tmp_path / "y/c.svs", {"patient": "P1", "listed as": "c"})
    assert listed("slide\nz/a.svs")[0].place == tmp_path / "z/a.svs"


def test_too_long_a_list_is_refused_before_any_file_is_looked_for(listed, monkeypatch):
    monkeypatch.setattr(listing, "locate", lambda name: listing.Path(name) if ".csv" in name else 0)
    with pytest.raises(evseg.EvsegError, match="over 200,000 rows"):
        listed("slide\n" + "a.svs\n" * 200_001)


def test_a_url_is_one_slide_however_it_is_signed_and_another_if_its_query_asks_for_one(listed):
    queries = "file=1&sig=A&se=1", "se=2&file=1&sig=B", "file=2&sig=A", "token=A", "token=B"
    slides = listed("slide\n" + "\n".join(f"http://127.0.0.1/get?{query}" for query in queries))
    addresses = [one.as_stored().slide for one in slides]
    assert len(set(addresses)) == len(addresses) == 4
    assert [
        listing.ListedSlide.of(one.as_stored()).as_stored().slide for one in slides
    ] == addresses
