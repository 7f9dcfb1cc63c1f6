"""Two learners in two processes over gloo, against one."""

import json
import subprocess
import sys
from itertools import product

import pytest

from tests.algos.cluster.two_ranks import CASES, TEAMS
from tests.commands import ROOT

pytestmark = [pytest.mark.long, pytest.mark.slow]
every_case = pytest.mark.parametrize(("strategy", "case"), list(product(TEAMS, CASES)))


@pytest.fixture(scope="module")
def results(namespaces, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teams")
    with namespaces() as (host,):
        member = (
            "env",
            "GLOO_SOCKET_IFNAME=lo",
            sys.executable,
            "-m",
            "tests.algos.cluster.two_ranks",
        )
        options = {"cwd": ROOT, "stdout": subprocess.PIPE}
        members = [host.start(*member, rank, folder, **options) for rank in range(2)]
        lines = [process.communicate(timeout=600)[0].splitlines() for process in members]
    assert [process.returncode for process in members] == [0, 0]
    rows = [json.loads(line) for own in lines for line in own if line.startswith(b"{")]
    return lambda *key: [row for row in rows if (row["strategy"], row["case"]) == key]


@every_case
def test_two_learners_have_the_gradients_of_one(results, strategy, case):
    first, second = results(strategy, case)
    for row in (first, second):
        assert row["largest"] > 0.1
        assert row["gradients"] < 1e-5  # Up to the policy's first step, so at the same weights.
        assert row["later gradients"] < 1e-5 * max(1, row["largest"])
        assert row["metrics"] < 1e-5


@every_case
def test_what_two_save_is_what_one_has(results, strategy, case):
    first, second = results(strategy, case)
    for row in (first, second):
        assert max(row["saved weights"], row["saved state"], row["resumed state"]) < 1e-5
    assert first["held"] + second["held"] == pytest.approx(1 if strategy == "fsdp" else 2)


@pytest.mark.parametrize("model", ["pi05", "oft"])
def test_fsdp_gathers_blocks_in_bfloat16_and_reduces_once_a_step(results, model):
    for row in results("fsdp", f"{model} traffic"):
        assert row["by block"]
        assert row["gather torch.bfloat16"] == 2 * 3 * row["blocks"] > 0
        assert row["blocks"] < row["reduce torch.float32"] <= row["units"]
        assert row["error"] < 1e-6
