"""The removal of the temporary files and directories of a killed process."""

import os
import subprocess
import sys

import pytest

import fastlin as fl
from fastlin._utils import temporary
from fastlin.io.atomic import write_atomically

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="requires flock")

OWNER_SCRIPT = """
import sys
from fastlin._utils.temporary import TemporaryDirectory
from fastlin.io.atomic import write_atomically

directory = TemporaryDirectory(sys.argv[1])
open(directory.path + "/0", "w").close()
with write_atomically(sys.argv[1] + "/model"):
    print("ready", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_next_scan_removes_entries_only_after_owner_has_ended(tmp_path, stop_method):
    (tmp_path / "data").write_text("1 1:1\n-1 2:1\n")
    cache_directory = tmp_path / "cache"
    cache_directory.mkdir()

    def fit_scan():
        with fl.io.scan(tmp_path / "data", cache_dir=cache_directory) as dataset:
            fl.LinearSVC().fit(dataset)

    command = [sys.executable, "-c", OWNER_SCRIPT, cache_directory]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"ready\n"
        fit_scan()
        assert len(os.listdir(cache_directory)) == 2
        getattr(owner, stop_method)()
        owner.wait()
    assert len(os.listdir(cache_directory)) == 2
    fit_scan()
    assert os.listdir(cache_directory) == []


def test_save_removes_only_stale_entries_of_this_host(tmp_path):
    identifier = f"{temporary._get_host_tag()}-{'0' * 12}"
    (tmp_path / f".old.fastlin-{identifier}.partial").touch()
    (tmp_path / "user").mkdir()
    (tmp_path / "user" / "file").touch()
    (tmp_path / f"fastlin-cache-{identifier}").symlink_to(tmp_path / "user")
    (tmp_path / f".directory.fastlin-{identifier}.partial").mkdir()
    (tmp_path / f"fastlin-cache-{identifier}-backup").mkdir()
    (tmp_path / "fastlin-cache-mine").mkdir()
    (tmp_path / f".model.fastlin-{'0' * 8}-{'0' * 12}.partial").touch()  # from another host
    (tmp_path / ".download.0123456789ab.partial").touch()
    expected_names = set(os.listdir(tmp_path)) - {f".old.fastlin-{identifier}.partial"} | {"model"}
    fl.save(fl.LinearClassifier.from_weights([1.0]), tmp_path / "model")
    assert set(os.listdir(tmp_path)) == expected_names
    assert os.listdir(tmp_path / "user") == ["file"]


def test_entries_of_this_process_are_not_stale(tmp_path):
    with write_atomically(tmp_path / "model") as file:
        first_directory = temporary.TemporaryDirectory(tmp_path)
        temporary.TemporaryDirectory(tmp_path).close()
        assert os.path.isdir(first_directory.path)
        file.write(b"content")
    first_directory.close()
    assert os.listdir(tmp_path) == ["model"]


def test_entry_removed_before_it_is_locked_is_created_again(tmp_path, monkeypatch):
    lock_file = temporary.fcntl.flock

    def remove_stale_entries_and_lock(descriptor, operation):
        monkeypatch.undo()
        temporary._remove_stale_entries(str(tmp_path))
        assert os.listdir(tmp_path) == []
        lock_file(descriptor, operation)

    monkeypatch.setattr(temporary.fcntl, "flock", remove_stale_entries_and_lock)
    with write_atomically(tmp_path / "model") as file:
        file.write(b"content")
    assert (tmp_path / "model").read_bytes() == b"content"
