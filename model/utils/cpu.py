"""The number of CPU cores that this process may use."""

import math
import os
from pathlib import Path

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def get_cpu_count() -> int:
    """Return the number of cores that the affinity mask and the container's CPU quota allow."""
    core_count = os.process_cpu_count() or 1
    quota = read_cpu_quota(_CGROUP_DIRECTORY)
    return core_count if quota is None else min(core_count, math.ceil(quota))


def get_default_thread_count() -> int:
    """Return `get_cpu_count()`, capped by `OMP_NUM_THREADS` if that is a positive integer."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(get_cpu_count(), int(limit)) if limit.isdecimal() and int(limit) else get_cpu_count()


def read_cpu_quota(cgroup_directory: Path) -> float | None:
    """Return the CPU quota, in cores, of the cgroup v2 or v1 mounted at `cgroup_directory`, or None if unlimited."""
    for file_names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((cgroup_directory / name).read_text() for name in file_names).split()
        except OSError:
            continue
        return None if quota in ("max", "-1") else int(quota) / int(period)
    return None
