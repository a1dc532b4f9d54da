import os
import subprocess
import sys

import numpy as np
import pytest

import weebill
from weebill.system import threads
from weebill.system.threads import default_threads, from_machine, thread_count

A55, A76, A72 = "0x00000000412fd050", "0x00000000414fd0b0", "0x00000000410fd083"
MASK = "CPUs in the affinity mask"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in ("WEEBILL_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def choose(tmp_path):
    """The choice for the CPUs in `mask`, on a machine that has only these files."""

    def choose(files, mask):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return from_machine(set(mask), str(tmp_path))

    return choose


def chip(siblings=(), capacities=(), models=()):
    columns = {"topology/thread_siblings_list": siblings, "cpu_capacity": capacities}
    columns["regs/identification/midr_el1"] = models
    return {
        f"sys/devices/system/cpu/cpu{cpu}/{name}": value
        for name, values in columns.items()
        for cpu, value in enumerate(values)
    }


def version_1(folder, quota):
    return {f"sys/fs/cgroup/{folder}/cpu.cfs_quota_us": quota, f"sys/fs/cgroup/{folder}/cpu.cfs_period_us": 100000}


PI_4 = chip(range(4), [1024] * 4, [A72] * 4)
RK3588 = chip(range(8), [414] * 4 + [1002, 1002, 1024, 1024], [A55] * 4 + [A76] * 4)
DESKTOP = chip([f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)])

MACHINES = {
    "pi 4": (PI_4, range(4), (4, MASK)),
    "pi 4, two CPUs allowed": (PI_4, [1, 3], (2, MASK)),
    "rk3588": (RK3588, range(8), (4, "big cores, leaving out 4 little")),
    "rk3588, little cores allowed": (RK3588, range(4), (4, MASK)),
    "rk3588, big cores allowed": (RK3588, range(4, 8), (4, MASK)),
    "rk3588, some of each allowed": (RK3588, [0, 1, 2, 6, 7], (2, "big cores, leaving out 3 little")),
    "rk3588, unrated": (chip(models=[A55] * 4 + [A76] * 4), range(8), (4, "big cores, leaving out 4 little")),
    "rk3588, all rated alike": (RK3588 | chip(capacities=[1024] * 8), range(8), (4, "big cores, leaving out 4 little")),
    "three tiers": (chip(capacities=[160] * 4 + [498, 498, 1024]), range(7), (3, "big cores, leaving out 4 little")),
    "one model at two speeds": (chip(capacities=[805] * 4 + [1024] * 4, models=[A55] * 8), range(8), (8, MASK)),
    "only little cores": (chip(models=[A55] * 4), range(4), (4, MASK)),
    "two threads a core": (DESKTOP, range(8), (4, "physical cores among 8 CPUs")),
    "both threads of one core": (DESKTOP, [1, 5], (1, "physical cores among 2 CPUs")),
    "one thread of two cores": (DESKTOP, [4, 5], (2, MASK)),
    "no sys": ({}, range(3), (3, MASK)),
    "nonsense": (
        chip(["", ""], ["x", "-3"], ["?", ""]) | {"proc/self/cgroup": "what\n0::/", "sys/fs/cgroup/cpu.max": "5 0"},
        range(2),
        (2, MASK),
    ),
}
ONE_AND_A_HALF = (2, "cgroup quota of 1.5 CPUs")
QUOTAS = {
    "v2": ("0::/", {"sys/fs/cgroup/cpu.max": "150000 100000"}, ONE_AND_A_HALF),
    "v2, no proc": (None, {"sys/fs/cgroup/cpu.max": "150000 100000"}, ONE_AND_A_HALF),
    "v2, a fraction": ("0::/", {"sys/fs/cgroup/cpu.max": "5000 50000"}, (1, "cgroup quota of 0.1 CPUs")),
    "v2, unlimited": ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000"}, (4, MASK)),
    "v2, above the cores": ("0::/", {"sys/fs/cgroup/cpu.max": "900000 100000"}, (4, MASK)),
    "v2, a tighter parent": (
        "0::/pod/a:b",
        {"sys/fs/cgroup/pod/cpu.max": "150000 100000", "sys/fs/cgroup/pod/a:b/cpu.max": "300000 100000"},
        ONE_AND_A_HALF,
    ),
    "v2, a neighbour's": ("0::/mine", {"sys/fs/cgroup/other/cpu.max": "100000 100000"}, (4, MASK)),
    "v1, in docker": ("4:cpuset:/\n3:cpu,cpuacct:/docker/f00d", version_1("cpu,cpuacct", 150000), ONE_AND_A_HALF),
    "v1, a service": ("1:cpu:/app.service\n0::/", version_1("cpu/app.service", 150000), ONE_AND_A_HALF),
    "v1, no proc": (None, version_1("cpu", 150000), ONE_AND_A_HALF),
    "v1, unlimited": ("1:cpu:/", version_1("cpu", -1), (4, MASK)),
}
linux = pytest.mark.skipif(sys.platform != "linux", reason="the policy reads /sys on Linux only")


@linux
@pytest.mark.parametrize("name", MACHINES)
def test_cores(choose, name):
    files, mask, choice = MACHINES[name]
    assert choose(files, mask) == choice


@linux
@pytest.mark.parametrize("name", QUOTAS)
def test_quotas(choose, name):
    cgroups, files, choice = QUOTAS[name]
    assert choose(PI_4 | files | ({"proc/self/cgroup": cgroups} if cgroups else {}), range(4)) == choice


@linux
def test_without_an_affinity_mask(tmp_path):
    assert from_machine(None, str(tmp_path)) == (os.cpu_count(), "CPUs in the system")


def test_variables_override_the_machine_at_any_time(monkeypatch):
    machine = default_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "37,2")
    assert default_threads() == (37, "set by OMP_NUM_THREADS")
    monkeypatch.setenv("WEEBILL_THREADS", " 5 ")
    assert default_threads() == (5, "set by WEEBILL_THREADS")
    assert (thread_count(None), thread_count(np.int64(3))) == (5, 3)
    info = weebill.info()
    assert (info["threads"], info["threads_reason"]) == (5, "set by WEEBILL_THREADS")
    monkeypatch.setenv("WEEBILL_THREADS", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    assert default_threads() == machine


@pytest.mark.parametrize("value", ["0", "-2", "1.5", "two"])
def test_a_bad_variable_is_named(monkeypatch, value):
    monkeypatch.setenv("WEEBILL_THREADS", value)
    with pytest.raises(weebill.InputError, match=f'WEEBILL_THREADS .* "{value}"'):
        thread_count(None)


@pytest.mark.parametrize("value", [0, -1, 1.0, "2", True, np.ones(2, int), np.array(2.0)])
def test_a_bad_argument_is_refused(value):
    with pytest.raises(weebill.InputError, match="threads must be"):
        thread_count(value)


@linux
def test_files_are_read_once_for_a_mask(monkeypatch):
    mask, choice = os.sched_getaffinity(0), default_threads()
    with monkeypatch.context() as patch:
        patch.setattr(threads, "read", None)
        assert default_threads() == choice
    try:
        os.sched_setaffinity(0, {min(mask)})
        assert default_threads() == (1, MASK)
    finally:
        os.sched_setaffinity(0, mask)


@linux
def test_binding_by_openmp_does_not_cost_threads():
    code = "from weebill.system.threads import thread_count; print(thread_count(None))"
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"OMP_PROC_BIND": "true"})
    assert int(printed) == thread_count(None)
