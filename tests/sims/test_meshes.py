"""Mesh props, from files as people save them to the real simulator."""

import runpy
from dataclasses import dataclass
from importlib.util import find_spec

import coacd
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from sims import convex
from sims.genesis.env import GenesisConfig
from sims.mujoco.env import MujocoConfig
from sims.tasks.api import Draws, Prop, Task, put_on, released, scatter
from sims.tasks.pick_place import PLATES
from sims.warp.env import WarpConfig
from tests.commands import needed
from tests.guides import blocks
from vla.config import build, dump
from vla.data.start import Start
from vla.errors import HoneError

EXTENTS = np.array([0.03, 0.04, 0.06])
RED, GREEN, BLUE = 255 * np.eye(3, dtype=np.uint8)
PLATE = PLATES["white"]
TETRAHEDRON = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 {}\nf 1 3 2\nf 1 2 4\nf 2 3 4\nf 3 1 4\n"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Not by XDG_CACHE_HOME, which would have Warp compile its kernels anew."""
    monkeypatch.setattr(convex, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.chdir(tmp_path)


@dataclass
class Serve(Task):
    prop: Prop
    name = instruction = "serve"
    axes = ("x", "y", "z")

    @property
    def props(self):
        return self.prop, PLATE

    def targets(self, world):
        return world.positions(*self.props)

    def success(self, world):
        gap = self.targets(world).diff(dim=1)[:, 0, :2].norm(dim=-1)
        return (gap < 0.04) & released(world, self.prop)

    def expert(self, world):
        return put_on(world, *self.props)


def brick():
    return trimesh.creation.box(EXTENTS)


def prop_of(mesh, file="brick.stl", **options):
    mesh.export(file)
    return Prop.from_mesh("brick", file, 0.1, **options)


def expert_success(env):
    env.reset([Start(env.tasks[0].name, seed) for seed in range(env.num_envs)])
    successes = 0
    while (step := env.step(env.expert()[:, None])).ran.any():
        assert not step.fault.any()
        successes += int(step.success.sum())
    return successes / env.num_envs


def rows_by_colour(prop):
    """The rows of the front camera's pixels that are red, green and blue."""
    with MujocoConfig([Serve(prop)], num_envs=1, cameras=("front",), image_size=128).build() as env:
        layout = ((0.7, 0, 0.03, 1, 0, 0, 0), (0.4, 0.2, 0.005, 1, 0, 0, 0))
        env.reset([Start("serve", 0, layout=layout)])
        image = env.observe().images["front"][0].float()
    return [(image[..., c] > 0.75 * image.sum(-1) + 10).nonzero()[:, 0].float() for c in range(3)]


@pytest.mark.parametrize(
    ("file", "up", "options"),
    [
        ("brick.obj", (0, 0, 1), {}),
        ("brick.STL", (0, 0, 1), {"scale": 0.001}),
        ("brick.glb", (0, 1, 0), {}),
        ("brick.glb", (0, 0, 1), {"up": "z"}),
        ("brick.obj", (0, -1, 0), {"up": "-y"}),
        ("brick.obj", (1, 0, 0), {"up": "x"}),
        ("brick.obj", (-1, 0, 0), {"up": "-x"}),
    ],
)
def test_a_cone_stands_on_its_base_whatever_the_files_frame(file, up, options):
    cone = trimesh.creation.cone(0.02, 0.06, 16)
    cone.apply_transform(trimesh.geometry.align_vectors((0, 0, 1), up)).apply_translation((1, 2, 3))
    prop = prop_of(cone.apply_scale(1 / options.get("scale", 1)), file, **options)
    assert prop.size == pytest.approx((0.02, 0.02, 0.03), abs=1e-5)
    assert prop.clearance == pytest.approx(0.04, abs=1e-5)
    assert prop.mesh.load().solid.center_mass == pytest.approx((0, 0, -0.015), abs=1e-5)


def test_the_nodes_of_a_glb_keep_their_places():
    scene = trimesh.Scene(brick())
    scene.add_geometry(brick(), transform=trimesh.transformations.translation_matrix((0, 0.1, 0)))
    assert prop_of(scene, "two.glb").size == pytest.approx((0.015, 0.03, 0.07))


def test_the_files_own_axis_can_be_kept():
    prop = prop_of(brick().apply_translation((0.01, 0, 0.5)), origin="file")
    assert prop.size == pytest.approx((0.025, 0.02, 0.03), abs=1e-6)


def test_a_mesh_rests_where_it_is_scattered_and_weighs_what_was_asked():
    task = Serve(prop_of(brick().apply_translation((0.3, 0, -1))))
    assert build(Prop, dump(task.prop, Prop)) == task.prop
    assert scatter(Draws([(0,)]), task.props, *task.region)[0, 0, 2] == pytest.approx(0.03)
    with MujocoConfig([task], num_envs=8, cameras=()).build() as env:
        assert env.physics.model.body("brick").mass == pytest.approx(0.1)
        env.reset([Start("serve", seed) for seed in range(8)])
        before = env.reading.world.position
        env.step(torch.tensor([0.0, 0, 0, 1]).expand(8, 5, 4))
        assert (env.reading.world.position - before).abs().max() < 5e-4
        assert expert_success(env) == 1


@pytest.mark.parametrize("file", ["brick.obj", "brick.glb"])
def test_a_texture_is_seen_the_right_way_up(file):
    mesh, image = brick(), Image.fromarray(np.repeat([[RED] * 16, [BLUE] * 16], 8, 0))
    material = trimesh.visual.material.SimpleMaterial(image, diffuse=(255,) * 4)
    mesh.visual = trimesh.visual.TextureVisuals(0.5 + 15 * mesh.vertices[:, 1:], material)
    red, green, blue = rows_by_colour(prop_of(mesh, file, up="z"))
    assert min(len(red), len(blue)) > 20 > len(green)
    assert red.mean() < blue.mean()


@pytest.mark.parametrize("file", ["brick.obj", "brick.glb"])
def test_vertex_colours_are_seen_unless_a_color_replaces_them(file):
    mesh = brick().subdivide().subdivide()
    mesh.visual.vertex_colors = np.where(mesh.vertices[:, 2:] > 0.001, RED, BLUE)
    red, _, blue = rows_by_colour(prop_of(mesh, file, up="z"))
    assert red.mean() < blue.mean()
    red, green, blue = rows_by_colour(prop_of(mesh, file, up="z", color=(0, 1, 0)))
    assert len(green) > 50 > len(red) + len(blue) == 0


def test_each_material_of_an_obj_has_its_colour(tmp_path):
    (tmp_path / "my colours.mtl").write_text("newmtl a\nKd 1 0 0\nnewmtl b\nKd 0 1 0\n")
    text = TETRAHEDRON.format(0.1).replace("f 1 3", "usemtl a\nf 1 3")
    text = "mtllib my colours.mtl\n" + text.replace("f 2", "usemtl b\nf 2", 1)
    (tmp_path / "it.obj").write_text(text.replace("f 3", "usemtl a\nf 3"))
    task = Serve(Prop.from_mesh("it", "it.obj", 0.1))
    with MujocoConfig([task], num_envs=1, cameras=()).build() as env:
        model = env.physics.model
        seen = (model.geom_bodyid == model.body("it").id) & (model.geom_group < 3)
        faces = model.mesh_facenum[model.geom_dataid[seen]]
        assert dict(zip(faces, model.geom_rgba[seen, :3].tolist(), strict=True)) == {
            3: [1, 0, 0],
            1: [0, 1, 0],
        }


def test_tabs_stray_vertices_and_a_material_with_no_area_change_nothing(tmp_path):
    (tmp_path / "it.mtl").write_text("newmtl a\nKd 1 0 0\nnewmtl b\nKd 0 1 0\n")
    text = f"mtllib it.mtl\nusemtl a\n{TETRAHEDRON.format(0.1)}v 9 9 9\nusemtl b\nf 1 1 2\n"
    (tmp_path / "it.obj").write_text(text.replace(" ", "\t"), newline="\r\n")
    prop = Prop.from_mesh("it", "it.obj", 0.1)
    assert prop.size == pytest.approx((0.05,) * 3)
    assert [surface.color for surface in prop.mesh.load().surfaces] == [(1, 0, 0)]


def test_a_damaged_texture_is_refused_unless_a_color_replaces_it(tmp_path):
    (tmp_path / "it.png").write_text("not an image")
    (tmp_path / "it.mtl").write_text("newmtl a\nmap_Kd it.png\n")
    (tmp_path / "it.obj").write_text("mtllib it.mtl\nusemtl a\n" + TETRAHEDRON.format(0.1))
    with pytest.raises(HoneError, match=r"it\.png, which is missing or damaged"):
        Prop.from_mesh("it", "it.obj", 0.1)
    assert Prop.from_mesh("it", "it.obj", 0.1, color=(1, 0, 0)).color == (1, 0, 0)


def test_a_mesh_that_is_inside_out_is_turned():
    mesh = brick()
    mesh.invert()
    (surface,) = prop_of(mesh).mesh.load().surfaces
    assert np.linalg.det(surface.triangles).min() > 0


@pytest.mark.parametrize(
    ("file", "content", "options", "message"),
    [
        ("it.obj", None, {}, "No such file.*with_name"),
        ("it.obj", "", {}, "is empty"),
        ("it.fbx", "x", {}, "Export OBJ, STL or GLB"),
        ("it.gltf", '{"extensionsRequired": ["KHR_draco_mesh_compression"]}', {}, "without Draco"),
        ("it.glb", "not a mesh", {}, "is damaged"),
        ("it.stl", "version https://git-lfs.github.com/spec/v1", {}, "git lfs pull"),
        ("it.stl", brick().export(file_type="stl")[:200], {}, "no triangles|damaged"),
        ("it.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\n", {}, "no triangles"),
        ("it.obj", TETRAHEDRON.format(0), {}, "is flat"),
        ("it.obj", TETRAHEDRON.format("nan"), {}, "NaN"),
        ("it.obj", TETRAHEDRON.format(80).replace(".1", "50"), {}, r"scale=0.001 .*\(8 cm\)"),
        ("it.obj", TETRAHEDRON.format(0.1), {"scale": 0.001}, "too small.*scale=1 if"),
        ("it.obj", TETRAHEDRON.format(0.1), {"scale": -1}, "above 0"),
        ("it.obj", TETRAHEDRON.format(0.1), {"up": "w"}, "up of .* cannot be 'w'"),
        (
            "it.obj",
            "mtllib it.mtl\n" + TETRAHEDRON.format(0.1),
            {},
            "it.mtl.*give the prop a color",
        ),
        ("it.obj", "# Blender 4.2\n" + TETRAHEDRON.format(0.1), {}, 'up="y"'),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_mesh_is_refused_with_the_cause(tmp_path, file, content, options, message):
    if content is not None:
        (tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(HoneError, match=message):
        Prop.from_mesh("it", file, 0.1, **options)


def test_convex_parts_are_cached_by_content(monkeypatch):
    calls, run = [], coacd.run_coacd
    monkeypatch.setattr(coacd, "run_coacd", lambda *a, **k: calls.append(1) or run(*a, **k))
    two = brick() + brick().apply_translation((0.06, 0, 0))

    def volume(file, **options):
        solid = prop_of(two, file, **options).mesh.load().solid
        return sum(part.volume for part in convex.collision_parts(solid, file))

    assert volume("a.stl") == volume("b.stl") == pytest.approx(two.volume, rel=0.1)
    assert len(calls) == 1
    (entry,) = convex.cache_folder().glob("*/*")
    entry.write_bytes(entry.read_bytes()[:100])
    assert volume("a.stl") == volume("a.stl") == pytest.approx(two.volume, rel=0.1)
    assert len(calls) == 2
    assert volume("a.stl", scale=2) == pytest.approx(8 * two.volume, rel=0.1)


def test_a_cache_that_cannot_be_written_is_only_a_warning(tmp_path, capsys):
    (tmp_path / "cache").write_text("a file")
    assert len(convex.collision_parts(brick(), "brick")) == 1
    assert "XDG_CACHE_HOME" in capsys.readouterr().err


def test_genesis_refuses_a_mesh():
    with pytest.raises(HoneError, match=r"'brick' is a mesh.*Use sim=mujoco"):
        GenesisConfig([Serve(prop_of(brick()))])


@pytest.mark.slow
@pytest.mark.heavy
def test_warp_moves_a_mesh():
    needed(find_spec("mujoco_warp"), "the extra warp")
    with WarpConfig([Serve(prop_of(brick()))], num_envs=2, cameras=(), device="cpu").build() as env:
        assert expert_success(env) == 1


@pytest.mark.slow
def test_the_docs_mug_goes_into_the_bowl(tmp_path):
    meshes, task = blocks("docs/extending.md", "python")[1:3]
    assert len(task.splitlines()) < 50
    exec(meshes, {})
    (tmp_path / "mug.py").write_text(task)
    own = runpy.run_path("mug.py")
    with MujocoConfig([own["MugInBowl"]()], num_envs=60, cameras=()).build() as env:
        assert expert_success(env) >= 0.95
        base = env.reading.world.position[:, 0, 2].median() - own["MUG"].size[-1]
        assert base == pytest.approx(own["FLOOR"], abs=0.003)  # So the bowl is hollow.
        assert env.scenes([Start("mug_in_bowl", 0)]).offsets.shape == (1, 1, 2, 3)
