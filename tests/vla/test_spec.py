import subprocess
import sys
from dataclasses import replace

import pytest

from tests.commands import ROOT
from tests.toys import SPEC
from vla.errors import HoneError
from vla.spec import Camera


def test_a_mismatch_names_each_field_that_differs_and_no_other():
    needed = replace(SPEC, cameras=(Camera("front", 64, 64),))
    offered = replace(
        SPEC,
        cameras=(Camera("front", 32, 32),),
        control_hz=20.0,
        action=replace(SPEC.action, relative=False),
    )
    with pytest.raises(HoneError) as error:
        needed.require(offered, user="the policy", source="the robot")
    assert str(error.value).splitlines()[:-1] == [
        "Spec mismatch: the robot does not fit the policy.",
        "  control_hz: needs 10.0, got 20.0",
        "  cameras: needs [front (64x64)], got [front (32x32)]",
        "  action.relative: needs True, got False",
    ]


def test_a_spare_camera_is_no_mismatch():
    seeing = replace(SPEC, cameras=(Camera("front", 64, 64),))
    assert not SPEC.mismatches(seeing)
    assert seeing.mismatches(SPEC)


def test_the_spec_and_every_package_load_without_torch():
    packages = [
        ".".join(file.parent.relative_to(ROOT).parts)
        for top in ("vla", "sims", "algos", "scripts")
        for file in (ROOT / top).rglob("__init__.py")
    ]
    code = (
        f"import sys, vla.spec, scripts.cli, {', '.join(packages)}; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "False\n"
