import os
import subprocess
import sys
from pathlib import Path

import pytest

from asr.errors import AsrError
from asr.storage.atomic import atomic_directory, atomic_file, exclusive, write_text


def names(directory):
    return sorted(path.name for path in directory.iterdir())


def replace_directory(path, name):
    with atomic_directory(path) as partial:
        (partial / name).touch()


def test_a_file_changes_only_when_the_block_ends(tmp_path):
    path = tmp_path / "new" / "file"
    write_text(path, "old")
    with atomic_file(path) as partial:
        partial.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert names(path.parent) == ["file"]


def test_an_interrupted_file_leaves_the_old_one_and_no_litter(tmp_path):
    write_text(tmp_path / "file", "old")
    with pytest.raises(KeyboardInterrupt), atomic_file(tmp_path / "file") as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert (tmp_path / "file").read_text() == "old"
    assert names(tmp_path) == ["file"]


def test_two_writers_in_one_process_do_not_share_a_temporary_file(tmp_path):
    with atomic_file(tmp_path / "file") as slow:
        slow.write_text("slow")
        write_text(tmp_path / "file", "quick")
    assert (tmp_path / "file").read_text() == "slow"


@pytest.mark.parametrize("name", ["a" * 255, "𠀀" * 63], ids=["ascii", "four-byte"])
def test_the_longest_file_name_can_be_written(tmp_path, name):
    write_text(tmp_path / name, "text")
    assert names(tmp_path) == [name]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(tmp_path / "pipe", "text")
        assert reader.read() == "text"
    assert (tmp_path / "pipe").is_fifo()


def test_files_and_folders_do_not_replace_each_other(tmp_path):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(AsrError, match="is a file"):
        replace_directory(tmp_path / "file", "a")
    with pytest.raises(AsrError, match="is a folder"):
        write_text(tmp_path, "text")
    assert (tmp_path / "file").read_text() == "kept"


def test_a_directory_is_replaced_whole_or_not_at_all(tmp_path):
    stage = tmp_path / "stage"
    replace_directory(stage, "old")
    with pytest.raises(KeyboardInterrupt), atomic_directory(stage) as partial:
        (partial / "half").touch()
        raise KeyboardInterrupt
    assert (names(tmp_path), names(stage)) == (["stage"], ["old"])
    replace_directory(stage, "new")
    assert (names(tmp_path), names(stage)) == (["stage"], ["new"])


def test_what_a_killed_writer_left_is_cleared(tmp_path):
    for leftover in (".stage.partial", ".stage.previous"):
        (tmp_path / leftover).mkdir()
        (tmp_path / leftover / "stale").touch()
    replace_directory(tmp_path / "stage", "new")
    assert (names(tmp_path), names(tmp_path / "stage")) == (["stage"], ["new"])


def test_a_linked_directory_stays_on_its_own_disk(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "stage").symlink_to("scratch")
    for name in ("first", "second"):
        replace_directory(tmp_path / "stage", name)
        assert names(tmp_path / "scratch") == [name]
    assert (tmp_path / "stage").is_symlink()


@pytest.mark.parametrize("path", [".", ".."])
def test_the_current_folder_is_never_replaced(tmp_path, monkeypatch, path):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with pytest.raises(AsrError, match="current folder"):
        replace_directory(Path(path), "new")


def test_content_reaches_the_disk_before_the_rename(tmp_path, monkeypatch):
    visible_at_each_flush = []
    stage = tmp_path / "stage"
    monkeypatch.setattr(os, "fsync", lambda _: visible_at_each_flush.append(stage.exists()))
    replace_directory(stage, "new")
    assert visible_at_each_flush == [False]


def test_the_lock_refuses_another_process_and_dies_with_its_own(tmp_path):
    holder_code = (
        "import pathlib, sys; from asr.storage.atomic import exclusive\n"
        "with exclusive(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    command = [sys.executable, "-c", holder_code, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(AsrError, match="another run"), exclusive(tmp_path):
            pass
        holder.kill()
    with exclusive(tmp_path), exclusive(tmp_path):  # a recipe holds it around its own stages
        assert (tmp_path / ".lock").exists()
