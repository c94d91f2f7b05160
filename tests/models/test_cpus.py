import pytest

from skillbench import cpus

from helpers import write

V1 = {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, 8),
        ("0::/", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/", {"cpu.max": "50000 100000\n"}, 1),
        ("0::/job/a:b", {"job/cpu.max": "400000 100000", "job/a:b/cpu.max": "max 100000"}, 4),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/unseen\n0::/", V1, 3),
        ("1:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 8),
        ("nonsense", {}, 8),
    ],
)
def test_threads_keep_to_the_quota(tmp_path, monkeypatch, membership, files, expected):
    write(tmp_path, files | {"membership": membership})
    monkeypatch.setattr(cpus, "CGROUPS", tmp_path)
    monkeypatch.setattr(cpus, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 16)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(8), raising=False)
    assert cpus.usable_cpus() == expected
