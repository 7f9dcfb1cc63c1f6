import json
from dataclasses import replace

import cv2
import numpy as np
import pillow_heif
import pypdfium2
import pytest
from PIL import Image

from algos.rollout.video import encode
from sims.twin.board import Board
from sims.twin.lens import read_lens
from tests.boards import LENS, picture, poses, save

POSES = list(poses())


@pytest.fixture(scope="module")
def pictures():
    return [picture(pose) for pose in POSES]


@pytest.fixture
def known(tmp_path):
    (tmp_path / "known.yaml").write_text(LENS.camera_info())
    return "intrinsics=known.yaml"


def assert_placed(found, pose, metres=0.003, angle=0.5):
    assert np.linalg.norm(found["position"] + pose[0].T @ pose[1]) < metres
    between = cv2.Rodrigues(np.array(found["rvec"]))[0] @ pose[0].T
    assert np.degrees(np.linalg.norm(cv2.Rodrigues(between)[0])) < angle


def assert_lens(found, within=3):
    for key in ("fx", "fy", "cx", "cy"):
        assert found[key] == pytest.approx(getattr(LENS, key), abs=within)


def test_the_lens_and_the_poses_are_those_that_made_the_images(call, pictures, tmp_path):
    save(tmp_path / "<b>&", pictures)
    found = call("calibrate", "src=<b>&", "out=camera").summary
    assert_lens(found)
    for number, pose in enumerate(POSES):
        assert_placed(found["pictures"][f"{number}.jpg"], pose)
    assert "<b>" not in (tmp_path / "camera" / "report.html").read_text()
    assert read_lens(tmp_path / "camera") == read_lens(tmp_path / "camera" / "camera.yaml")
    assert "overwrite=true" in call("calibrate", "src=<b>&", "out=camera").refusal


def test_photos_as_a_phone_leaves_them(call, pictures, tmp_path):
    folder = save(tmp_path / "photos", pictures)
    pillow_heif.register_heif_opener()

    def again(number, pixels, suffix, orientation=1):
        (folder / f"{number}.jpg").unlink()
        (exif := Image.Exif())[0x0112] = orientation
        Image.fromarray(pixels).save(folder / f"{number}{suffix}", exif=exif.tobytes(), quality=95)

    again(0, pictures[0], ".JPG", 6)  # The phone was turned.
    again(1, pictures[1], ".jpg", 3)
    again(2, np.rot90(pictures[2]), ".jpg", 6)  # An editor turned the pixels, and said so.
    again(3, pictures[3], ".HEIC", 8)
    again(4, cv2.resize(pictures[4], None, None, 2, 2, cv2.INTER_CUBIC), ".png")
    (folder / "._0.jpg").write_bytes(b"\0")
    (folder / "cut.jpg").write_bytes((folder / "5.jpg").read_bytes()[:3000])
    strays = {
        "shaken": cv2.blur(pictures[5], (7, 1)),
        "cropped": pictures[6][:400],
        "zoomed": picture(POSES[7], lens=replace(LENS, fx=720.0, fy=716.0)),
        "wall": np.full_like(pictures[0], 99),
    }
    for name, pixels in strays.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
    found = call("calibrate", "src=photos").summary
    assert_lens(found)
    assert len(found["pictures"]) == len(POSES)
    for name, placed in found["pictures"].items():
        assert_placed(placed, POSES[int(name.partition(".")[0])])
    why = {
        "cut": "damaged",
        "shaken": "blurred",
        "cropped": "shape",
        "zoomed": "zoom",
        "wall": "little",
    }
    assert all(why[name[:-4]] in words for name, words in found["left_out"].items())


def test_a_videos_sharpest_frames_are_taken(call, pictures, tmp_path):
    frames = [own for sharp in pictures for own in (cv2.blur(sharp, (9, 9)), sharp, sharp // 2)]
    (tmp_path / "walk.mp4").write_bytes(encode(frames, 10))
    found = call("calibrate", "src=walk.mp4", "frames=12").summary
    assert list(found["pictures"]) == [f"{0.3 * n + 0.1:.2f} s" for n in range(12)]
    assert_lens(found, 4)


@pytest.mark.parametrize("squares", [(5, 6), (6, 4)])
@pytest.mark.parametrize(("layout", "inverted"), [("old", False), ("current", True)])
def test_an_old_or_inverted_board_is_recognised(call, known, tmp_path, squares, layout, inverted):
    pose = next(poses(board=(board := Board(squares))))
    drawn = picture(pose, board, layout)
    save(tmp_path / "one", [~drawn if inverted else drawn])
    found = call("calibrate", "src=one/0.jpg", known, f"board.squares={list(squares)}").summary
    assert (found["board"]["layout"], found["board"]["inverted"]) == (layout, inverted)
    assert_placed(found["pictures"]["0.jpg"], pose)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Too few views: 3 of the 3"),
        (["board.dictionary=6x6_250"], "Give board.dictionary=DICT_5X5_250"),
        (["board.squares=[7,5]"], "Give board.squares=[5,7]"),
        (["board.squares=[5,5]"], "Give board.squares=[5,7]"),
        (["board.marker_m=0.018"], "Measure both again"),
        (["board.square_m=36"], "in metres"),
        (["intrinsics=wide.json"], "the intrinsics are this camera's"),
        (["intrinsics=tall.json"], "for images of 480x640"),
        (["intrinsics=few/0.jpg"], "0.jpg"),
    ],
)
def test_what_cannot_be_trusted_is_refused(call, pictures, tmp_path, words, message):
    save(tmp_path / "few", pictures[:3])
    (tmp_path / "wide.json").write_text(json.dumps(vars(replace(LENS, fx=400, fy=400))))
    (tmp_path / "tall.json").write_text(json.dumps(vars(replace(LENS, width=480, height=640))))
    assert message in call("calibrate", "src=few", "out=camera", *words).refusal
    assert not (tmp_path / "camera").exists()


def test_a_mirrored_board_is_named_as_the_cause(call, pictures, tmp_path):
    save(tmp_path / "selfie", [pictures[0][:, ::-1]])
    assert "mirrored" in call("calibrate", "src=selfie").refusal


def test_views_from_one_angle_are_refused(call, tmp_path):
    save(tmp_path / "flat", map(picture, poses(9, tilt=0.03)))
    assert "from one angle" in call("calibrate", "src=flat").refusal


@pytest.mark.parametrize(("paper", "points"), [("a4", 595.3), ("letter", 612)])
def test_the_printed_board_has_its_true_size(call, tmp_path, paper, points):
    assert call("print-board", f"paper={paper}").summary
    page = pypdfium2.PdfDocument(tmp_path / "board.pdf")[0]
    assert page.get_width() == pytest.approx(points, abs=0.2)
    drawn = page.render(254 / 72, grayscale=True).to_numpy()  # Ten dots to the millimetre.
    found = cv2.aruco.CharucoDetector(Board().opencv()).detectBoard(drawn)[0].reshape(6, 4, 2)
    np.testing.assert_allclose(found[-1, -1] - found[0, 0], [3 * 360, 5 * 360], atol=2)
    assert "at most" in call("print-board", "board.square_m=0.05", "out=big.pdf").refusal


def test_moveits_photo_gives_its_stated_pose(call, outside, tmp_path):
    lens = "{fx: 590.697, fy: 592.847, cx: 322.331, cy: 247.4, distortion: [%s]}"
    (tmp_path / "lens.yaml").write_text(lens % "0.15405, -0.24917, 0.00351, -0.0011, 0")
    words = (f"src={outside / 'charuco_moveit'}", "intrinsics=lens.yaml", "board.marker_m=0.0176")
    (found,) = (
        call("calibrate", *words, f"board.square_m={0.1971 / 7}").summary["pictures"].values()
    )
    origin = cv2.Rodrigues(np.array(found["rvec"]))[0] @ [0, 0.1971, 0] + found["tvec"]
    stated = np.array([0.0975, 0.1028, 0.3256])
    assert np.linalg.norm(origin - stated) < 0.01 * np.linalg.norm(stated)


def test_opencvs_photos_give_their_distances(call, outside):
    folder, board = outside / "charuco_opencv", ("board.square_m=0.04", "board.dictionary=6X6_250")
    known = f"intrinsics={folder / 'tutorial_camera_charuco.yml'}"
    found = call("calibrate", f"src={folder}", *board, known).summary["pictures"]
    distances = [own["distance_m"] for own in found.values()]
    assert distances == pytest.approx([0.346, 0.339, 0.343, 0.355, 0.329], rel=0.02)


def test_photos_of_a_street_are_refused(call, outside):
    assert "No ChArUco board" in call("calibrate", f"src={outside / 'photos_lund'}").refusal
