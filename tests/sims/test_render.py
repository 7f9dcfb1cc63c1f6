import itertools
from dataclasses import replace
from unittest.mock import Mock

import mujoco
import numpy as np
import pytest
import torch

from algos.evaluation import held_out
from sims.mujoco import gl, rasteriser, render
from sims.mujoco.env import MujocoConfig
from sims.tasks import suites
from sims.variation import Randomization
from tests.commands import needed
from vla.errors import HoneError
from vla.spec import Camera

VARIED = Randomization(0.4, 0.3, 0.1, camera_move=0.03, camera_turn=0.1, mass=2.0)


def stills(count, threads=1, skip=0, **settings):
    """Posed scenes' frames [cameras, n, H, W, 3], and the kinds of painter that drew them."""
    with MujocoConfig(num_envs=count, **settings).build(threads) as env:
        frames = env.scenes(held_out(env.tasks, count, 0)[skip:]).images
        workers = env.physics.renderer._renderer._workers
        return torch.stack(list(frames.values())), {type(w[-1]).__name__ for w in workers}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"randomization": Randomization(camera_turn=0.8)},
        {"randomization": VARIED, "image_size": 50},
        {"tasks": suites.everything()},
    ],
)
def test_layers_give_the_frames_of_mujocos_own_renderer(monkeypatch, settings):
    ours, backends = stills(70, **settings)
    needed(backends == {"LayeredBackend"}, "OpenGL 4.5")
    monkeypatch.setattr("sims.mujoco.layers._VERTEX", "a driver would refuse this")
    with pytest.warns(UserWarning, match="MuJoCo's own is used"):
        theirs, backends = stills(70, **settings)
    assert backends == {"MujocoBackend"}
    off = (ours.int() - theirs.int()).abs().amax(-1)
    assert (off > 1).float().mean() < 1e-4
    assert len(np.unique(theirs.numpy())) > 100


def test_a_frame_is_the_same_in_any_place_of_any_batch():
    whole, _ = stills(45, randomization=VARIED)
    part, _ = stills(45, threads=3, skip=13, randomization=VARIED)
    assert torch.equal(whole[:, 13:], part)


def displays(threads):
    """The number of EGL displays that so many threads draw on."""
    with MujocoConfig(num_envs=threads).build(threads) as env:
        from OpenGL import EGL

        workers = env.physics.renderer._renderer._workers
        software = workers[0][0].submit(rasteriser._renderer).result().startswith(b"llvmpipe")
        if not (software and gl.backend() == "egl"):
            pytest.skip("only Mesa's software rasteriser, through EGL, is doubled")
        return len({w[0].submit(EGL.eglGetCurrentDisplay).result().address for w in workers})


def test_threads_share_two_software_rasterisers_that_draw_the_same():
    assert displays(3) == 2
    assert torch.equal(stills(16)[0], stills(16, threads=2)[0])


@pytest.mark.parametrize("flaw", ["no platform", "another renderer"])
def test_without_a_like_second_rasteriser_the_first_draws_all(monkeypatch, flaw):
    usual = stills(16)[0]
    if flaw == "no platform":
        monkeypatch.setattr(rasteriser, "_SURFACELESS", 0x3FFF)
    else:
        names = (b"llvmpipe %d" % number for number in itertools.count())
        monkeypatch.setattr(rasteriser, "_renderer", names.__next__)
    assert displays(2) == 1
    assert torch.equal(stills(16, threads=2)[0], usual)


def test_a_scene_with_textures_is_rasterised_on_a_cpu_as_mujoco_draws_it(monkeypatch):
    varied = replace(VARIED, texture=1.0)
    monkeypatch.setattr(gl, "runs_on_cpu", lambda: True)
    ours, backends = stills(24, randomization=varied)
    assert backends == {"RasterBackend"}
    assert torch.equal(ours[:, 5:], stills(24, threads=2, skip=5, randomization=varied)[0])
    monkeypatch.setattr(gl, "runs_on_cpu", lambda: False)
    theirs, backends = stills(24, randomization=varied)
    assert backends == {"MujocoBackend"}
    assert (ours.float() - theirs.float()).abs().mean() < 1.5


def test_a_renderer_that_fails_to_open_frees_what_it_had_opened(monkeypatch):
    contexts, backend = [Mock(), Mock()], Mock()
    monkeypatch.setattr(render.gl, "open_context", Mock(side_effect=contexts))
    monkeypatch.setattr(rasteriser, "second", lambda context: context)
    monkeypatch.setattr(render, "MujocoBackend", Mock(side_effect=[backend, HoneError("No room.")]))
    model = mujoco.MjModel.from_xml_string("<mujoco/>")
    with pytest.raises(HoneError, match="No room"):
        render.ThreadedRenderer(model, [Camera("front", 8, 8)], 2, fine=True)
    for release in (backend.close, *(context.free for context in contexts)):
        release.assert_called_once()
