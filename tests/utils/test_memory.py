"""The memory limit, and the check that uses it."""

import sys

import numpy as np
import pytest
from scipy import sparse

from fastlin import LogisticRegression
from fastlin._utils import cgroups, memory


def test_check_memory_respects_cgroup_limit(tmp_path, monkeypatch):
    (tmp_path / "unlimited").mkdir()
    (tmp_path / "unlimited" / "memory.max").write_text("max\n")
    (tmp_path / "memory.max").write_text(f"{2**29}\n")
    directories = [tmp_path / "unlimited", tmp_path / "missing", tmp_path]
    monkeypatch.setattr(cgroups, "_find_cgroup_directories", lambda _: directories)
    assert memory.get_memory_limit() == 2**29
    memory.check_memory(2**26, "A model", "fewer classes")
    with pytest.raises(ValueError, match=r"A model needs 1\.0 GiB of memory, but the limit is 0\.5 GiB\. Use fewer"):
        memory.check_memory(2**27, "A model", "fewer classes")


@pytest.mark.skipif(sys.platform == "win32", reason="requires rlimits")
def test_memory_limit_respects_rlimit(monkeypatch):
    import resource

    soft_limits = {resource.RLIMIT_AS: resource.RLIM_INFINITY, resource.RLIMIT_DATA: 12_345}
    monkeypatch.setattr(resource, "getrlimit", lambda resource_id: (soft_limits[resource_id], resource.RLIM_INFINITY))
    assert memory.get_memory_limit() == 12_345


@pytest.mark.skipif(sys.platform == "win32", reason="requires the size of physical memory")
@pytest.mark.parametrize("content", ["max", "9223372036854771712", "-1", ""])
def test_unlimited_cgroup_is_ignored(content, tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_find_cgroup_directories", lambda _: [tmp_path])
    expected = memory.get_memory_limit()
    (tmp_path / "memory.max").write_text(f"{content}\n")
    assert memory.get_memory_limit() == expected


def test_working_copies_count_only_against_physical_memory(monkeypatch):
    """The model takes 31 MiB, and the estimate that includes the solver's working copies is 397 MiB."""
    n_features = 200_000
    X = sparse.csr_array((np.ones(n_features), np.arange(n_features), np.arange(0, n_features + 1, 1000)))
    y = np.arange(X.shape[0]) % 20
    model = LogisticRegression(C=1e-3, tol=0.1)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 300 * 2**20)
    assert model.fit(X, y).coef_.shape == (20, n_features)

    monkeypatch.setattr(memory, "get_memory_limit", lambda: 20 * 2**20)
    with pytest.raises(ValueError, match="A model of 20 scores by 200,000 features needs"):
        model.fit(X, y)

    monkeypatch.setattr(memory, "get_physical_memory", lambda: 300 * 2**20)
    with pytest.raises(ValueError, match=r"needs 0\.4 GiB of memory, but the limit is 0\.3 GiB"):
        model.fit(X, y)
