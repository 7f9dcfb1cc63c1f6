"""The rasteriser against MuJoCo's own renderer, and against values worked out by hand."""

import os
import subprocess
import sys
from pathlib import Path

import mujoco
import numpy as np
import pytest

from sims.mujoco import gl
from sims.raster import support
from sims.raster.camera import RasterCamera
from sims.raster.scene import RasterScene
from sims.raster.support import view_of
from vla.errors import HoneError

SIZE = 64
ABOVE = '<camera name="eye" pos="0 0 2" fovy="90"/>'
ASIDE = '<camera name="eye" pos=".9 -1.3 1" xyaxes="1.3 .9 0 -.3 .43 .85"/>'
FLAT = '<headlight ambient="1 1 1" diffuse="0 0 0" specular="0 0 0"/>'
ASSETS = """
<mesh name="gem" vertex=".5 0 0  -.3 0 0  0 .4 0  0 -.4 0  0 0 .3  0 0 -.5"/>
<mesh name="skin" vertex="-.5 -.5 0  .5 -.5 0  0 .5 0  0 0 .6" face="0 1 3  1 2 3  2 0 3  0 2 1"
      texcoord="0 0  1 0  .2 1  .6 .4"/>
<hfield name="hill" nrow="3" ncol="3" size=".6 .6 .15 .001" elevation="0 0 0  0 1 0  0 0 0"/>
<texture name="flat" type="2d" builtin="flat" width="32" height="32"/>
<texture name="cube" type="cube" builtin="gradient" width="32"/>
<material name="flat" texture="flat" texrepeat="1 2"/>
<material name="flat_uniform" texture="flat" texrepeat="2 3" texuniform="true"/>
<material name="cube" texture="cube"/>
<material name="cube_uniform" texture="cube" texuniform="true"/>
<material name="glow" emission=".5" rgba=".2 .6 .9 1" specular="1" shininess=".2"/>
"""
SHAPES = {
    "plane": 'type="plane" size=".6 .4 1"',
    "sphere": 'type="sphere" size=".45"',
    "capsule": 'type="capsule" size=".25 .3" euler="0 60 0"',
    "ellipsoid": 'type="ellipsoid" size=".6 .3 .4"',
    "cylinder": 'type="cylinder" size=".4 .3" euler="20 0 0"',
    "box": 'type="box" size=".5 .3 .2"',
    "mesh": 'type="mesh" mesh="gem"',
    "uv_mesh": 'type="mesh" mesh="skin"',
    "hfield": 'type="hfield" hfield="hill"',
}


def load(world, visual="", assets=""):
    model = mujoco.MjModel.from_xml_string(f"""<mujoco>
        <statistic extent="1"/>
        <visual><quality offsamples="0" numquads="32"/>{visual}</visual>
        <asset>{ASSETS}{assets}</asset><worldbody>{world}</worldbody></mujoco>""")
    for i in range(model.ntex):  # Every texel and every face differs, so that a turn shows.
        faces = 1 if model.tex_type[i] == int(mujoco.mjtTexture.mjTEXTURE_2D) else 6
        side = model.tex_width[i]
        face, y, x = np.mgrid[:faces, :side, :side]
        colours = np.stack([x * 255 // side, y * 255 // side, 250 - 45 * face], -1).ravel()
        model.tex_data[model.tex_adr[i] :][: len(colours)] = colours
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return model, data


def ours(model, data, camera="eye", option=None, shape=(SIZE, SIZE), samples=1):
    raster = RasterCamera(RasterScene(model), *shape, samples)
    return raster.render(data, view_of(model, camera), option).astype(int)


@pytest.fixture(scope="module")
def theirs():
    context = gl.open_context(2 * SIZE)

    def draw(model, data, camera="eye", option=None, shape=(SIZE, SIZE)):
        context.make_current()
        scene, rect = mujoco.MjvScene(model, 100), mujoco.MjrRect(0, 0, *shape[::-1])
        scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        view, option = view_of(model, camera), option or mujoco.MjvOption()
        mujoco.mjv_updateScene(model, data, option, None, view, mujoco.mjtCatBit.mjCAT_ALL, scene)
        own, frame = mujoco.MjrContext(model, 50), np.empty((*shape, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, own)
        mujoco.mjr_render(rect, scene, own)
        mujoco.mjr_readPixels(frame, None, rect, own)
        own.free()
        return frame[::-1].astype(int)

    yield draw
    context.free()


def error(first, second):
    """The mean difference, over the pixels in which either shows something."""
    shown = first.any(-1) | second.any(-1)
    assert shown.mean() > 0.05
    return np.abs(first - second)[shown].mean()


@pytest.mark.parametrize("shape", SHAPES)
def test_each_kind_of_geom_looks_as_in_mujoco(theirs, shape):
    matte = '<headlight specular="0 0 0"/>'  # MuJoCo misses a highlight inside a large triangle.
    scene = load(f'{ASIDE}<geom {SHAPES[shape]} rgba=".9 .6 .3 1"/>', matte)
    assert error(ours(*scene), theirs(*scene)) < (12 if shape == "hfield" else 4)


@pytest.mark.parametrize("material", ["flat", "flat_uniform", "cube", "cube_uniform"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_texture_mapping_is_mujocos(theirs, shape, material):
    scene = load(f'{ASIDE}<geom {SHAPES[shape]} material="{material}"/>', FLAT)
    assert error(ours(*scene), theirs(*scene)) < (
        15 if (shape, material) == ("capsule", "cube") else 6
    )


@pytest.mark.parametrize(
    "world",
    [
        '<light directional="true" dir="1 .5 -1" diffuse=".2 .8 .5" specular=".8 .8 .8"/>',
        '<light pos="0 -.5 2" dir="0 .2 -1" attenuation=".5 .2 .1" ambient=".2 0 0" cutoff="80"/>',
        '<light pos="0 0 2" active="false"/><site size=".2" pos=".3 -.4 .3" rgba="0 1 0 1"/>',
        '<geom type="box" size=".3 .3 .3" pos=".3 -.3 .3" rgba="1 0 0 .3"/>',
        '<site type="cylinder" size=".3 .1" pos="0 -.3 .5" material="glow" rgba="1 1 0 .5"/>',
        '<geom type="plane" size="0 0 1" pos="0 0 -.1" material="flat_uniform"/>',
        '<geom type="plane" size=".5 .5 1" pos=".4 -.5 .5" euler="180 0 0" rgba="1 1 1 1"/>',
    ],
)
def test_lights_sites_and_transparency_are_mujocos(theirs, world):
    base = f'{ASIDE}<geom type="ellipsoid" size=".7 .7 .3" material="glow"/>'
    scene = load(base + world, '<headlight diffuse=".2 .2 .2"/><map zfar="4"/>')
    assert error(ours(*scene), theirs(*scene)) < 4
    assert error(ours(*scene), ours(*load(base))) > 4


def test_the_sky_and_each_kind_of_camera_are_mujocos(theirs):
    lens = 'resolution="80 40" sensorsize="4e-3 2e-3" focal="3e-3 2e-3" principal="5e-4 2e-4"'
    world = f'{ASIDE}<camera name="lens" pos="0 0 2" {lens}/><geom {SHAPES["box"]}/>'
    scene = load(world, assets='<texture type="skybox" builtin="gradient" width="32"/>')
    for camera in ("eye", "lens", -1):
        settings = {"camera": camera, "shape": (40, 80)}
        assert error(ours(*scene, **settings), theirs(*scene, **settings)) < 2


@pytest.mark.parametrize("flag", ["TEXTURE", "STATIC", "TRANSPARENT", None])
def test_visual_options_are_followed(theirs, flag):
    ball = '<body pos=".2 -.3 .3"><freejoint/><geom size=".3" rgba="1 0 0 1"/></body>'
    scene = load(f'{ASIDE}<geom {SHAPES["box"]} material="flat" group="1"/>{ball}')
    option = mujoco.MjvOption()
    if flag:
        option.flags[getattr(mujoco.mjtVisFlag, f"mjVIS_{flag}")] ^= True
    else:
        option.geomgroup[1] = False
    assert not support.is_decorated(option)
    assert error(ours(*scene, option=option), theirs(*scene, option=option)) < 4
    assert error(ours(*scene, option=option), ours(*scene)) > 10


@pytest.mark.skipif(not hasattr(mujoco, "mjtColorSpace"), reason="this MuJoCo has no sRGB")
def test_an_srgb_texture_is_mujocos(theirs):
    scene = load(f'{ASIDE}<geom {SHAPES["plane"]} material="flat"/>', FLAT)
    scene[0].tex_colorspace[:] = mujoco.mjtColorSpace.mjCOLORSPACE_SRGB
    assert error(ours(*scene), theirs(*scene)) < 4


def test_a_square_covers_the_pixels_that_a_pinhole_gives():
    """From 2 m at 90 degrees, a metre is 16 pixels. Its right edge halves a column."""
    box = '<geom type="plane" size=".515625 .25 1" pos=".515625 .75 0" rgba="1 1 1 1"/>'
    expected = np.zeros((SIZE, SIZE))
    expected[16:24, 32:48], expected[16:24, 48] = 255, 128
    assert (ours(*load(ABOVE + box, FLAT), samples=2) == expected[..., None]).all()


def test_light_is_ambient_plus_lambert_plus_blinn_phong():
    light = '<light directional="true" dir=".6 0 -.8" ambient=".1 .1 .1" diffuse=".5 .5 .5"/>'
    plane = '<geom type="plane" size="9 9 1" rgba="1 .5 0 1"/>'
    frame = ours(*load(ABOVE + light + plane, '<headlight active="0"/>'), shape=(33, 33))
    x = (np.arange(33) - 16) / 16.5
    eye = np.stack([-x, np.ones(33)]) / np.hypot(x, 1)
    halfway = eye + np.array([[-0.6], [0.8]])
    gloss = 0.5 * 0.3 * (halfway[1] / np.hypot(*halfway)) ** 64
    expected = 255 * (0.5 * np.array([1, 0.5, 0]) + gloss[:, None])
    np.testing.assert_allclose(frame[16], expected, atol=1)


def test_what_is_nearer_than_the_near_plane_is_cut_off():
    """A floor 0.1 m below the camera runs on behind it, and is 0.5 m away 6.4 pixels down."""
    camera = '<camera name="eye" pos="0 0 .1" xyaxes="1 0 0 0 0 1" fovy="90"/>'
    world = camera + '<geom type="plane" size="20 20 1" rgba="1 1 1 1"/>'
    rows = ours(*load(world, FLAT + '<map znear=".5"/>'))[:, 32, 0]
    assert np.flatnonzero(rows).tolist() == list(range(32, 38))


def test_a_mesh_of_many_triangles_keeps_its_look_when_it_is_simplified(theirs):
    points = np.random.default_rng(0).normal(size=(2000, 3))
    points *= np.array([0.5, 0.4, 0.3]) / np.linalg.norm(points, axis=1, keepdims=True)
    mesh = f'<mesh name="many" vertex="{" ".join(map(str, points.ravel()))}"/>'
    scene = load(f'{ASIDE}<geom type="mesh" mesh="many" rgba="1 .5 .5 1"/>', assets=mesh)
    fine = theirs(*scene, shape=(2 * SIZE, 2 * SIZE)).reshape(32, 4, 32, 4, 3).mean((1, 3))
    assert error(ours(*scene, shape=(32, 32), samples=2), fine) < 5


CHANGES = {
    "geom_size": 0.1,
    "geom_pos": 0.1,
    "mat_emission": 0.15,
    "geom_rgba": 0.3,
    "mat_texrepeat": 1,
    "body_pos": 0.1,
    "site_pos": 0.1,
    "cam_pos": 0.1,
    "cam_fovy": 5,
    "light_dir": 0.5,
    "light_diffuse": -0.3,
}


def test_a_frame_follows_each_change_and_not_what_was_drawn_before():
    model, data = load(f"""{ASIDE}<light directional="true"/><site size=".1" pos=".1 -.5 .3"/>
        <geom {SHAPES["plane"]} pos=".1 0 0" material="flat"/>
        <body pos="0 0 .3"><geom size=".2" material="glow"/></body>
        <body pos=".3 0 .3"><joint/><geom type="box" size=".1 .2 .1" rgba="1 0 0 .5"/></body>""")
    camera, view = RasterCamera(RasterScene(model), SIZE, SIZE), view_of(model, "eye")
    before = camera.render(data, view)
    for name, change in CHANGES.items():
        getattr(model, name)[:] += change
        mujoco.mj_forward(model, data)
        frame = camera.render(data, view)
        assert (frame != before).any(), name
        ours(*load(f"{ABOVE}<geom {SHAPES['mesh']}/>"), shape=(90, 70), samples=2)
        assert (frame == ours(model, data, samples=2)).all(), name
        before = frame
    background = camera._drawn
    data.qpos += 1
    mujoco.mj_forward(model, data)
    assert (camera.render(data, view) == ours(model, data, samples=2)).all()
    assert camera._drawn is background


def test_poses_that_are_not_finite_give_a_black_frame():
    model, data = load(f"{ASIDE}<geom {SHAPES['box']}/>")
    data.geom_xpos[0, 0] = np.nan
    assert not ours(model, data).any()


def test_what_it_cannot_draw_is_named():
    model, data = load(f'{ASIDE}<geom size="1"/>', '<global orthographic="true"/>')
    assert support.unsupported(model, [0]) is None
    assert support.unsupported(model, [-1]) == "an orthographic camera"
    with pytest.raises(HoneError, match="orthographic"):
        ours(model, data, -1)
    with pytest.raises(HoneError, match="no camera 'eyes'"):
        ours(model, data, "eyes")


def test_the_compiled_kernels_are_kept_apart_from_the_source_or_not_at_all(tmp_path):
    script = """if True:
        import numpy as np
        from sims.raster.kernels import frame, tables
        lens, image = tables.Frustum(*[1.0] * 6, 1, 1, 1), np.zeros(3, np.uint8)
        frame.resolve(np.array([0x030201], np.uint32), lens, image)
        print(image, len(frame.resolve.stats.cache_hits))
    """

    def run(cache):
        variables = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
        root = Path(__file__).parents[3]
        return subprocess.check_output([sys.executable, "-c", script], cwd=root, env=variables)

    assert [run(tmp_path), run(tmp_path)] == [b"[1 2 3] 0\n", b"[1 2 3] 1\n"]
    assert len(list(tmp_path.glob("hone/kernels/*/*.nbc"))) == 1
    assert run(os.devnull) == b"[1 2 3] 0\n"
