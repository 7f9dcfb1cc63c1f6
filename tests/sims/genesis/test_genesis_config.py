"""What is refused before Genesis starts. None of this needs it."""

import subprocess
import sys

import pytest
import torch

from sims.genesis.env import GenesisConfig
from sims.variation import Randomization
from tests.commands import ROOT
from vla.errors import HoneError


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "genesis", None)
    with pytest.raises(HoneError, match=r'pip install "\.\[genesis\]"'):
        GenesisConfig().build()


def test_the_config_loads_without_genesis():
    code = "import sys, sims.genesis.env; sys.exit('genesis' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_missing_gpu_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(HoneError, match="cuda is not on this machine"):
        GenesisConfig(device="cuda").build()


@pytest.mark.parametrize("name", ["light_turn", "brightness", "color", "texture"])
def test_looks_that_genesis_cannot_draw_are_refused(name):
    looks = Randomization(**{name: 0.1})
    GenesisConfig(randomization=looks)
    with pytest.raises(HoneError, match=rf"cannot vary {name}.*sim\.renderer=mujoco"):
        GenesisConfig(renderer="genesis", randomization=looks)


def test_the_light_shift_is_refused_before_any_shift_is_played():
    GenesisConfig(renderer="genesis", shift="camera")
    with pytest.raises(HoneError, match="shift=light"):
        GenesisConfig(renderer="genesis").shifted()


def test_a_gain_that_it_cannot_vary_is_not_passed_over_in_silence(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "genesis", None)
    with pytest.raises(HoneError, match="extra"):
        GenesisConfig(randomization=Randomization(gain=1.5)).build()
    assert "sim.randomization.gain has no effect" in capsys.readouterr().err
