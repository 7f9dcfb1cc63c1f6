"""d3rlpy trains on a flat export, by the lines that the manual gives."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.commands import ROOT
from tests.episodes import SPEC, made_up
from tests.peers import UV_INSTALL, digest, made
from vla.data.formats.hdf5_writer import write
from vla.data.formats.writing import ExportOptions

# With all that it needs and Hone's environment lacks. It pins a Gymnasium that it can do without.
PACKAGES = (
    "d3rlpy==2.8.1 gym==0.26.2 gym-notices==0.1.0 structlog==26.1.0 colorama==0.4.6 "
    "dataclasses-json==0.6.7 marshmallow==3.26.2 typing-inspect==0.9.0 scikit-learn==1.9.1 "
    "joblib==1.6.0 threadpoolctl==3.8.0 narwhals==2.31.0 scipy==1.17.1"
)
REPORT = """
import json, numpy as np
print(json.dumps({
    "terminated": [episode.terminated for episode in dataset.episodes],
    "actions": iql.predict(np.float32([[1, 0, 0, 0], [-1, 0, 0, 0]])).tolist(),
}))
"""


@pytest.fixture
def d3rlpy_folder():
    install = [*UV_INSTALL, "--no-deps", "--python", sys.executable, *PACKAGES.split()]
    return made(f"d3rlpy-{digest(PACKAGES)}", lambda folder: [[*install, "--target", folder]])


@pytest.mark.slow
@pytest.mark.long
def test_iql_learns_from_an_export(tmp_path, d3rlpy_folder):
    spec = replace(SPEC, cameras=())
    episodes = [made_up(number, 50, spec) for number in range(8)]
    taught = [("train", replace(e, actions=np.tanh(e.states[:-1, :2]) / 2)) for e in episodes]
    write(taught, tmp_path / "flat.hdf5", ExportOptions(spec, "flat.hdf5", flat=True))
    manual = (ROOT / "docs" / "dataset-formats.md").read_text()
    [lines] = re.findall(r"```python\n(import d3rlpy.*?)```", manual, re.DOTALL)
    done = subprocess.run(
        [sys.executable, "-c", lines.replace("10_000", "60") + REPORT],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(d3rlpy_folder), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["terminated"] == [True, False] * 4
    np.testing.assert_allclose(found["actions"], [[0.38, 0], [-0.38, 0]], atol=0.15)
