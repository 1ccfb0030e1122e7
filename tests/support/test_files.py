"""Writing a file, on any system."""

import errno
import fcntl
import ntpath
import os
import stat
import sys
from pathlib import Path
from unittest import mock

import pytest

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.support import arguments, files
from fairseq_ensemble.support.caches import cache_entry
from fairseq_ensemble.support.files import OutputFile, OutputFolder
from fairseq_ensemble.support.paths import path_from, shareable_path


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o400, 0o664])
def test_a_replaced_file_keeps_its_mode_and_is_private_until_then(tmp_path, mode):
    (output := OutputFile(tmp_path / "a", "decode")).write("first")
    (tmp_path / "usual").touch()
    assert mode_of(output.path) == mode_of(tmp_path / "usual")
    output.path.chmod(mode)
    output.write(lambda scratch: scratch.write_text(oct(mode_of(scratch))))
    assert (output.path.read_text(), mode_of(output.path)) == ("0o600", mode)


def test_a_file_is_on_the_disk_before_it_takes_its_name(tmp_path):
    flushed, fsync = [], os.fsync

    def note(descriptor):
        flushed.append((os.fstat(descriptor).st_size, (tmp_path / "a").exists()))
        fsync(descriptor)

    with mock.patch.object(os, "fsync", note):
        OutputFile(tmp_path / "a", "decode").write("12345")
    assert (5, False) in flushed


def test_a_name_of_255_bytes(tmp_path):
    OutputFile(path := tmp_path / ("a" * 255), "decode").write("text")
    assert path.read_text() == "text"


def test_windows_has_no_user_ids(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "getuid")
    monkeypatch.delattr(os, "chown")
    monkeypatch.setattr(files, "sys", mock.Mock(platform="win32"), raising=False)
    for text in ("first", "second"):
        OutputFile(tmp_path / "a", "decode").write(text)
    assert (tmp_path / "a").read_text() == "second"


def test_on_windows_a_colon_joins_paths_unless_it_follows_a_drive(monkeypatch):
    monkeypatch.setattr(arguments, "sys", mock.Mock(platform="win32"), raising=False)
    listed = r"a.pt:b.pt;C:\runs\c.pt:d:/d.pt:e"
    assert arguments.split_paths(listed) == ["a.pt", "b.pt", r"C:\runs\c.pt", "d:/d.pt", "e"]


def test_a_file_on_another_drive_keeps_its_whole_path(monkeypatch):
    relative = ntpath.relpath
    monkeypatch.setattr(os.path, "relpath", lambda *_: relative("D:/a.wav", "C:/out"))
    assert path_from("/out", "/audio/a.wav") == "/audio/a.wav"


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_mount_without_locks_is_written_to_in_turn(tmp_path, code):
    with mock.patch.object(fcntl, "flock", side_effect=OSError(code, os.strerror(code))):
        OutputFile(tmp_path / "a", "decode").write("text")
        with OutputFolder(tmp_path, "train").locked(), pytest.raises(EnsembleError, match="Another run"):
            OutputFolder(tmp_path, "train").locked(wait=False).__enter__()
    assert (tmp_path / "a").read_text() == "text"


def test_two_users_take_turns_and_know_each_others_files(tmp_path, monkeypatch):
    (first := OutputFolder(tmp_path, "decode")).write({"a": "first"})
    monkeypatch.setattr(os, "getuid", lambda: 4321)
    with first.locked(), pytest.raises(EnsembleError, match="Another run"):
        OutputFolder(tmp_path, "decode").locked(wait=False).__enter__()
    assert OutputFolder(tmp_path, "decode").is_unchanged("a")


def test_an_input_under_another_name_is_not_replaced(tmp_path):
    """A second link stands for a name in another case, on a disk that ignores case."""
    (tmp_path / "input").write_text("mine")
    (tmp_path / "INPUT").hardlink_to(tmp_path / "input")
    with pytest.raises(EnsembleError, match="also an input"):
        OutputFile(tmp_path / "INPUT", "decode", force=True, inputs=[tmp_path / "input"])


@pytest.mark.parametrize(
    ("folder", "path", "relative", "shown"),
    [
        ("/home/ann/exp", "/home/ann/exp/runs/a.pt", "runs/a.pt", "runs/a.pt"),
        ("/home/ann/exp", "/home/ann/data/a.pt", "../data/a.pt", "../data/a.pt"),
        ("/srv/share", "/home/ann/data/a.pt", "~/data/a.pt", "a.pt"),
        ("/", "/home/ann/a.pt", "~/a.pt", "a.pt"),
        ("/home/ann", "/clients/acme/a.pt", "../../clients/acme/a.pt", "../../clients/acme/a.pt"),
        ("/home/ann", "/scratch/ann/a.pt", "../../scratch/ann/a.pt", "a.pt"),
        ("/home/ann", "/home/bob/a.pt", "../bob/a.pt", "a.pt"),
    ],
)
def test_no_path_spells_out_the_home_folder(monkeypatch, folder, path, relative, shown):
    monkeypatch.setenv("HOME", "/home/ann")
    assert (path_from(folder, path), shareable_path(path, folder)) == (relative, shown)


@pytest.mark.skipif(sys.platform != "linux", reason="follows the XDG specification")
def test_the_cache_is_private_and_never_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert (entry := cache_entry("a", "1")) == tmp_path / "home/.cache/fairseq-ensemble/a-1"
    assert mode_of(entry.parent) == 0o700 and not Path("relative").exists()
