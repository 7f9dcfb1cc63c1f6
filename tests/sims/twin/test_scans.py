import numpy as np
import pytest
import trimesh
from PIL import Image

from sims.twin import meshes, scans
from vla.errors import HoneError

ORANGE = (230, 120, 20)


def cone():
    """Tapered, so that only one way up fits."""
    return trimesh.creation.revolve([(0, 0), (0.05, 0), (0.02, 0.06), (0, 0.06)], sections=16)


@pytest.mark.parametrize(("kind", "scale"), [("glb", 1), ("obj", 1000), ("ply", 100)])
def test_a_scan_is_scaled_stood_up_and_keeps_its_colour(tmp_path, kind, scale):
    scan = cone().apply_transform(trimesh.transformations.rotation_matrix(-np.pi / 2, (1, 0, 0)))
    scan.apply_translation((3, 1, 2)).apply_scale(scale)
    if kind == "ply":
        scan.visual.vertex_colors = ORANGE
    else:
        picture, spots = Image.new("RGB", (4, 4), ORANGE), np.full((len(scan.vertices), 2), 0.5)
        scan.visual = trimesh.visual.TextureVisuals(spots, image=picture)
    scan.export(file := tmp_path / f"my scan.{kind}")
    seen = cone().apply_translation((0.5, 0.1, 0))
    mesh, paint, units = scans.placed(scans.read_scan(file), file.name, None, None, seen, (0, 0))
    assert scans.METRES[units] == 1 / scale
    assert mesh.center_mass == pytest.approx(seen.center_mass, abs=1e-3)
    assert meshes.shape(mesh, paint).skin.image.mean((0, 1)) == pytest.approx(ORANGE, abs=2)


def test_a_scan_that_is_not_in_the_images_is_known_by_its_size_or_refused():
    assert scans.placed(cone().apply_scale(1000), "a.obj", None, None, None, (0, 0))[2] == "mm"
    with pytest.raises(HoneError, match="units: m, cm"):
        scans.placed(cone().apply_scale(100), "a.obj", None, None, None, (0, 0))
    with pytest.raises(HoneError, match="off the shape"):
        scans.placed(cone(), "a.obj", None, None, trimesh.creation.box((0.2, 0.02, 0.02)), (0, 0))


@pytest.mark.parametrize(("name", "height"), [("wine.glass.obj", 0.06), ("a.GLB", 0.1)])
def test_only_a_gltf_scan_is_taken_to_have_y_up(name, height):
    mesh = scans.placed(cone(), name, None, None, None, (0, 0))[0]
    assert mesh.extents[2] == pytest.approx(height)


@pytest.mark.parametrize(
    ("name", "words"), [("a.glb", "damaged"), ("a.usdz", "GLB, OBJ or PLY"), ("a.obj", "no solid")]
)
def test_a_file_that_is_no_mesh_is_named(tmp_path, name, words):
    (tmp_path / name).write_text("v 0 0 0\nv 1 0 0\n")
    with pytest.raises(HoneError, match=words):
        scans.read_scan(tmp_path / name)
