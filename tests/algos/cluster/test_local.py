import pytest

from algos.cluster.local import ClusterConfig, usable_cores
from vla.errors import HoneError


@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, files, limited):
    (tmp_path / "cpu").mkdir()
    unlimited = usable_cores(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == (1 if limited else unlimited)


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(HoneError, match=r"cuda:99 is not on this machine. Choose from: auto, cpu"):
        ClusterConfig(device="cuda:99").claim()
