import cv2
import numpy as np
import pytest

from sims.twin.board import Board
from sims.twin.board_detection import DetectedBoard
from sims.twin.calibration import Calibration, View
from sims.twin.hand_eye import hand_eye, levelled, lying, read_poses
from sims.twin.optics import matrix, project
from tests.boards import LENS
from vla.errors import HoneError

CAMERA, BOARD = matrix((0.06, 0.01, -0.05), (3, 1, 0, 2)), lying(Board(), 0.5, 0.1, 0.02, 0.3)
ROWS = "picture,x,y,z,qw,qx,qy,qz\na.jpg,0.5,0,0.25,0,1,0,0\n"


def solved(*, on_tool=True, axes=(1, 1, 1), told=lambda tools: tools):
    chance, tools, views = np.random.default_rng(0), [], []
    for number in range(8):
        tool = matrix(chance.normal(0, 0.1, 3), (1, *chance.normal(0, 0.25, 3) * axes))
        seen = np.linalg.inv((tool if on_tool else np.linalg.inv(tool)) @ CAMERA) @ BOARD
        views.append(View(str(number), rvec=cv2.Rodrigues(seen[:3, :3])[0], tvec=seen[:3, 3]))
        tools.append(tool)
    found = Calibration(LENS, {}, DetectedBoard(Board(), "current", False), views, [])
    return hand_eye(found, {str(n): own for n, own in enumerate(told(tools))}, on_tool=on_tool)


@pytest.mark.parametrize("on_tool", [True, False])
def test_it_finds_a_camera_on_the_tool_or_a_board_on_it(on_tool):
    found = solved(on_tool=on_tool)
    assert found.camera == pytest.approx(CAMERA, abs=1e-6)
    assert levelled(found.board, Board()) == pytest.approx(BOARD, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"axes": (0, 0, 1)}, "one axis alone"),
        ({"told": lambda tools: tools[:4]}, "5 are needed"),
        ({"told": lambda tools: [tools[1], tools[0], *tools[2:]]}, "disagree by"),
    ],
)
def test_poses_that_cannot_place_it_are_refused(options, words):
    with pytest.raises(HoneError, match=words):
        solved(**options)


def test_a_tilted_board_is_refused():
    with pytest.raises(HoneError, match=r"tilted by 5\.7"):
        levelled(matrix(0, (1, 0.05, 0, 0)) @ BOARD, Board())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffsep=;\r\nPicture;X;Y;Z;QW;QX;QY;QZ\r\nwrist\\a.jpg;0,5;0;0,25;0;1;0;0\r\n;;;\r\n",
        'qx\tqy\tqz\tqw\tx\ty\tz\tpicture\tnote\n1\t0\t0\t0\t.5\t0\t.25\t"a.jpg"\tfine',
    ],
)
def test_poses_are_read_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "poses.csv").write_text(text)
    assert read_poses(tmp_path / "poses.csv")["a.jpg"] == pytest.approx(
        matrix((0.5, 0, 0.25), (0, 1, 0, 0))
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no column picture"),
        (ROWS.replace("0.5", "500"), "in metres"),
        (ROWS.replace(",0,0\n", "\n"), "seven numbers"),
        (ROWS + ROWS.splitlines()[1], "twice"),
    ],
)
def test_bad_poses_are_named(tmp_path, text, words):
    (tmp_path / "poses.csv").write_text(text)
    with pytest.raises(HoneError, match=words):
        read_poses(tmp_path / "poses.csv")


def test_projection_is_opencvs_and_sees_nothing_behind_or_far_aside():
    points = np.random.default_rng(0).uniform((-0.4, -0.3, 1), (0.4, 0.3, 2), (50, 3))
    theirs = cv2.projectPoints(points, np.zeros(3), np.zeros(3), *LENS.arrays)[0][:, 0]
    assert project(points, np.eye(4), LENS) == pytest.approx(theirs)
    assert np.isnan(project(np.array([[0, 0, -1.0], [1.55, 0, 1]]), np.eye(4), LENS)).all()
