"""The memory limit and the CPU quota of nested cgroups, read from mocked files."""

import math
import os

import pytest

from fastlin._parallel.executor import Executor
from fastlin._utils import cgroups, memory


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    """Return a function that writes the process's `cgroup` and `mountinfo`, and the files of the mounted cgroups."""
    mount_directory = tmp_path / "cgroup mounts"

    def write_files(cgroup_lines, mounts, files):
        escaped_directory = mount_directory.as_posix().replace(" ", r"\040")
        mount_lines = [
            f"36 27 0:32 {root} {escaped_directory}/{name} rw shared:4 - {file_system} cgroup {options}\n"
            for root, name, file_system, options in mounts
        ]
        (tmp_path / "cgroup").write_text("".join(line + "\n" for line in cgroup_lines))
        (tmp_path / "mountinfo").write_text("22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + "".join(mount_lines))
        for name, content in files.items():
            (mount_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (mount_directory / name).write_text(f"{content}\n")

    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", str(tmp_path))
    cgroups.get_cpu_quota.cache_clear()
    yield write_files
    cgroups.get_cpu_quota.cache_clear()


def test_lowest_limit_of_nested_v2_cgroups_applies(mock_cgroups):
    files = {
        "v2/a/memory.max": 2**29,
        "v2/a/cpu.max": "max 100000",
        "v2/a/b/memory.max": 2**30,
        "v2/a/b/cpu.max": "250000 100000",
        "v2/a/b/c/memory.max": "max",
        "v2/a/b/c/cpu.max": "200000 50000",
        "v2/sibling/memory.max": 1,
    }
    mock_cgroups(["0::/a/b/c"], [("/", "v2", "cgroup2", "rw")], files)
    assert cgroups.read_memory_limit() == 2**29
    assert cgroups.get_cpu_quota() == 2.5
    with pytest.raises(ValueError, match=r"the limit is 0\.5 GiB"):
        memory.check_memory(2**27, "A model", "fewer classes")


@pytest.mark.parametrize(("root", "path"), [("/", "/job"), ("/docker/id", "/docker/id/job")], ids=["host", "container"])
def test_lowest_limit_of_nested_v1_cgroups_applies(mock_cgroups, root, path):
    files = {
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "memory/job/memory.limit_in_bytes": 2**29,
        "cpu/cpu.cfs_quota_us": 150000,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/job/cpu.cfs_quota_us": -1,
        "cpu/job/cpu.cfs_period_us": 100000,
    }
    mounts = [
        (root, "memory", "cgroup", "rw,memory"),
        (root, "cpu", "cgroup", "rw,cpu,cpuacct"),
        ("/", "cpuset", "cgroup", "rw,cpuset"),
        ("/", "unified", "cgroup2", "rw"),
    ]
    mock_cgroups([f"4:memory:{path}", f"3:cpu,cpuacct:{path}", "2:cpuset:/other", "0::/"], mounts, files)
    assert cgroups.read_memory_limit() == 2**29
    assert cgroups.get_cpu_quota() == 1.5


@pytest.mark.parametrize(("root", "path"), [("/other", "/job"), ("/", "/../job")])
def test_limit_of_unrelated_cgroup_is_ignored(mock_cgroups, root, path):
    mock_cgroups([f"0::{path}"], [(root, "v2", "cgroup2", "rw")], {"v2/memory.max": 1})
    assert cgroups.read_memory_limit() == math.inf


def test_missing_files_mean_no_limit(mock_cgroups):
    assert cgroups.read_memory_limit() == cgroups.get_cpu_quota() == math.inf


@pytest.mark.parametrize(("quota", "expected_count"), [("20000", 1), ("250000", 3), ("1600000", 8), ("max", 8)])
def test_default_thread_count_respects_cpu_quota(mock_cgroups, monkeypatch, quota, expected_count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    mock_cgroups(["0::/"], [("/", "v2", "cgroup2", "rw")], {"v2/cpu.max": f"{quota} 100000"})
    assert Executor.from_n_jobs(None).n_threads == expected_count
    assert Executor.from_n_jobs(6).n_threads == 6
