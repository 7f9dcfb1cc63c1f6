"""The stored twin of the stand-in, as a copy that a test may change."""

import shutil

import yaml

from tests.commands import ROOT

STORED = ROOT / "tests" / "stored" / "v1" / "twin"


def copied(folder, change=lambda data: None):
    shutil.copytree(STORED, twin := folder / "twin é")
    data = yaml.safe_load((twin / "twin.yaml").read_text())
    change(data)
    (twin / "twin.yaml").write_text(yaml.safe_dump(data, sort_keys=False))
    return twin
