"""Files and folders that appear whole or not at all, and documents of older versions."""

import errno
import os
import shutil

import pytest

from src_models.errors import EvsegError, writing
from src_models.support import stored
from src_models.support.stored import Document, clear_dead_drafts, replacing, replacing_folder


def fill(folder, text):
    folder.mkdir()
    (folder / "content").write_text(text)


def test_two_writers_of_one_file_or_folder_each_leave_a_whole_one(tmp_path):
    file, folder = tmp_path / "a.geojson", tmp_path / "a.zarr"
    with replacing(file) as slow, replacing_folder(folder) as slow_folder:
        slow.write_text("slow")
        fill(slow_folder, "slow")
        with replacing(file) as quick, replacing_folder(folder) as quick_folder:
            quick.write_text("quick")
            fill(quick_folder, "quick")
        assert file.read_text() == (folder / "content").read_text() == "quick"
    assert file.read_text() == (folder / "content").read_text() == "slow"
    assert set(tmp_path.iterdir()) == {file, folder}


def test_what_a_kill_left_is_cleared_by_the_next_writer(tmp_path):
    """A copy of the folder holds what a kill at that moment leaves."""
    with replacing_folder(tmp_path / "live/a.zarr") as draft:
        fill(draft, "killed")
        left = shutil.copytree(tmp_path / "live", tmp_path / "left")
    with replacing_folder(left / "a.zarr") as draft:
        fill(draft, "next")
    assert [path.name for path in left.iterdir()] == ["a.zarr"]


def test_a_kill_between_the_two_renames_gives_the_older_folder_back(tmp_path, monkeypatch):
    folder, rename = tmp_path / "live/a.zarr", os.rename
    folder.parent.mkdir()
    fill(folder, "older")

    def copying(source, target):
        rename(source, target)
        if not folder.exists():
            shutil.copytree(folder.parent, tmp_path / "left")

    monkeypatch.setattr(os, "rename", copying)
    with replacing_folder(folder) as draft:
        fill(draft, "newer")
    clear_dead_drafts(tmp_path / "left/a.zarr")
    assert [path.name for path in (tmp_path / "left").iterdir()] == ["a.zarr"]
    assert (tmp_path / "left/a.zarr/content").read_text() == "older"


def test_a_file_that_is_open_elsewhere_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(errno.EACCES, "Access is denied")] * 2, os.replace

    def as_on_windows(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(stored, "RETRY_SECONDS", (0, 0))
    monkeypatch.setattr(os, "replace", as_on_windows)
    with replacing(tmp_path / ("a" * 255)) as draft:
        draft.write_text("whole")
    assert (refusals, (tmp_path / ("a" * 255)).read_text()) == ([], "whole")


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        (errno.ENOSPC, "Free some space"),
        (errno.EROFS, "Choose a folder that you may write to"),
        (errno.EACCES, "Choose a folder that you may write to"),
        (errno.EIO, "Check the path and its drive"),
    ],
)
def test_the_remedy_fits_the_reason_why_nothing_can_be_written(tmp_path, code, remedy):
    with pytest.raises(EvsegError, match=rf"\)\. {remedy}"), writing(tmp_path):
        raise OSError(code, os.strerror(code))


def test_an_older_document_goes_through_each_migration_in_turn(tmp_path):
    class Third(Document):
        format_version: int = 3
        steps: tuple[int, ...] = ()

        @classmethod
        def migrated(cls, content, version):
            return content | {"steps": [*content.get("steps", ()), version]}

    steps = [Third.parse({"format_version": n}, tmp_path, "").steps for n in (1, 2, 3)]
    assert steps == [(1, 2), (2,), ()]
