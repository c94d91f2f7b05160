import os
import subprocess
import sys

import pytest

from skillbench.cpus import cgroup_quotas, usable_cpus

from helpers import write

pytestmark = pytest.mark.quick

V1 = {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}


def write_cgroups(root, membership, files):
    write(root, {"proc/self/cgroup": membership})
    write(root / "sys/fs/cgroup", files)


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/", {"cpu.max": "250000 100000\n"}, [2]),
        ("0::/job/a:b", {"job/cpu.max": "400000 100000", "job/a:b/cpu.max": "max 100000"}, [4]),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/unseen\n0::/", V1, [3]),
        ("1:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, []),
        ("nonsense", {}, []),
    ],
)
def test_quotas_are_read_from_either_version_of_cgroups(tmp_path, membership, files, quotas):
    write_cgroups(tmp_path, membership, files)
    assert cgroup_quotas(tmp_path) == quotas


def test_half_a_core_of_quota_gives_one_thread(tmp_path):
    write_cgroups(tmp_path, "0::/", {"cpu.max": "50000 100000\n"})
    assert usable_cpus(tmp_path) == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="there are no affinity masks here")
def test_threads_keep_to_the_affinity_mask():
    code = (
        "import os; from skillbench.cpus import model_threads;"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(model_threads())"
    )
    env = os.environ | {"SKILLBENCH_THREADS": "8"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env) == b"1\n"
