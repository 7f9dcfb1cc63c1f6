"""Camera calibration: the intrinsics and each image's pose, from images of the board."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import ceil, degrees, hypot
from pathlib import Path

import cv2
import numpy as np

from sims.twin import board_detection
from sims.twin.board import Board
from sims.twin.board_detection import LEAST, Corners, DetectedBoard, Grey, Points
from sims.twin.lens import Lens, read_lens
from sims.twin.photos import Photo, Photos, Size
from vla.data.video import Frame
from vla.errors import HoneError

VIEWS, TILT = 8, 20.0
"""The least from which intrinsics are fitted: images, and degrees between two of them."""
MAX_STD = 0.01
"""The most standard deviation in fx, fy, cx and cy, as a share of the focal length."""
ERROR = 0.0008
"""The most reprojection error, as a share of the diagonal: 0.64 pixels at 640x480."""
_THUMBNAIL, _SAMPLES, _TRIMS = 480, 8, 4


@dataclass
class View:
    name: str
    thumbnail: Frame | None = None
    seen: Corners | None = None
    """In the pixels of the lens."""
    left_out: str = ""
    rvec: Points = field(default_factory=lambda: np.zeros(3))
    """With `tvec`, it takes the board's frame to the camera's: x right, y down, z ahead."""
    tvec: Points = field(default_factory=lambda: np.zeros(3))
    error: float = 0.0
    """The root mean square distance of its corners from where they should be, in pixels."""

    @property
    def rotation(self) -> Points:
        return np.asarray(cv2.Rodrigues(self.rvec)[0], np.float64)


@dataclass(frozen=True)
class Calibration:
    lens: Lens
    std: dict[str, float]
    """The standard deviations of the fitted intrinsics, in pixels."""
    shown: DetectedBoard
    views: list[View]
    notes: list[str]

    @property
    def used(self) -> list[View]:
        return [view for view in self.views if not view.left_out]

    @property
    def error(self) -> float:
        weights = [len(_seen(view).on_board) for view in self.used]
        return float(np.sqrt(np.average([view.error**2 for view in self.used], weights=weights)))


def calibrate_images(
    src: Path, board: Board, intrinsics: Path | None, frames: int
) -> tuple[Photos, Calibration]:
    """From a folder of photos, or `frames` of a video. With `intrinsics`, one image is enough."""
    known = read_lens(intrinsics) if intrinsics else None
    like = (known.width, known.height) if known and known.width and known.height else None
    photos = Photos(src, frames, like)
    views, shown = _detect(photos, size := photos.size, board)
    blurs = [view.seen.blur for view in views if view.seen]
    sharp = np.quantile(blurs or [0], 0.25)
    for view in views:
        if view.seen and view.seen.blur > max(2.2 * sharp, 0.002 * hypot(*size)):
            view.left_out = f"it is blurred, by {view.seen.blur:.0f} pixels"
    limit, std = ERROR * hypot(*size), dict[str, float]()
    while True:
        used = [view for view in views if not view.left_out]
        _require_enough(views, 1 if known else VIEWS)
        lens, std = (known, std) if known else _fit(used, size)
        for view in used:
            _place(view, lens)
        worst, usual = max(used, key=lambda v: v.error), np.median([v.error for v in used])
        if usual > limit or worst.error <= max(min(4 * usual, 2 * limit), limit / 2):
            break
        if _trim([worst], lens):  # One corner is to blame, and the rest of the image is good.
            continue
        worst.left_out = f"it is off by {worst.error:.1f} pixels: moved, or of another zoom or lens"
    found = Calibration(replace(lens, width=size[0], height=size[1]), std, shown, views, [])
    _require_accurate(found, limit, fitted=not known)
    for _ in range(_TRIMS):  # Only now, so that no poor calibration is trimmed into a good one.
        if not _trim(used, lens):
            break
        lens, std = (known, std) if known else _fit(used, size)
        for view in used:
            _place(view, lens)
        found = replace(found, lens=replace(lens, width=size[0], height=size[1]), std=std)
    found.notes.extend(_notes(found, size, fitted=not known))
    return photos, found


def _detect(photos: Iterable[Photo], size: Size, board: Board) -> tuple[list[View], DetectedBoard]:
    views, greys = [], dict[int, Grey]()
    for number, photo in enumerate(photos):
        views.append(View(photo.name, left_out=photo.problem))
        if (pixels := photo.pixels) is not None:
            greys[number] = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)
            small = _THUMBNAIL, round(_THUMBNAIL * size[1] / size[0])
            thumbnail = cv2.resize(pixels, small, interpolation=cv2.INTER_AREA)
            views[-1].thumbnail = np.asarray(thumbnail)
    _require_enough(views, 1)
    stride = ceil(len(greys) / _SAMPLES)
    shown = board_detection.recognise(list(greys.values())[::stride], board)
    for number, grey in greys.items():
        view = views[number]
        if seen := board_detection.corners(grey, shown):
            scale = np.divide(size, grey.shape[::-1])
            found = (seen.in_image + 0.5) * scale - 0.5
            view.seen = replace(seen, in_image=found, blur=seen.blur * scale[0])
        else:
            view.left_out = "too little of the board can be made out: far, hidden or blurred"
    return views, shown


def _seen(view: View) -> Corners:
    assert view.seen
    return view.seen


def _fit(views: list[View], size: Size) -> tuple[Lens, dict[str, float]]:
    """With no k3, which a board that does not fill the image leaves free to diverge."""
    seen = [_seen(view) for view in views]
    try:
        _, matrix, distortion, _, _, deviation, *_ = cv2.calibrateCameraExtended(  # type: ignore[call-overload]
            [own.on_board.astype(np.float32) for own in seen],
            [own.in_image.astype(np.float32) for own in seen],
            size,
            None,
            None,
            flags=cv2.CALIB_FIX_K3,
        )
    except cv2.error as error:
        raise _from_one_angle() from error
    values = matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
    std = dict(zip(("fx", "fy", "cx", "cy"), deviation.ravel().tolist(), strict=False))
    return Lens(*values, tuple(distortion.ravel().tolist())), std  # type: ignore[call-arg]


def _place(view: View, lens: Lens) -> None:
    seen = _seen(view)
    points = seen.on_board, seen.in_image, *lens.arrays
    poses = []
    # A planar target has two poses that look much alike.
    for guess in zip(*cv2.solvePnPGeneric(*points, flags=cv2.SOLVEPNP_IPPE)[1:3], strict=True):
        rvec, tvec = cv2.solvePnPRefineLM(*points, *guess)
        gaps = cv2.projectPoints(seen.on_board, rvec, tvec, *lens.arrays)[0][:, 0] - seen.in_image
        poses.append((float(np.sqrt((gaps**2).sum(1).mean())), rvec.ravel(), tvec.ravel()))
    view.error, view.rvec, view.tvec = min(poses, key=lambda pose: pose[0])  # type: ignore[assignment]


def _trim(views: list[View], lens: Lens) -> bool:
    """Drop each view's worst corner if it is far off, as one beside something in the way is."""
    gaps = []
    for view in views:
        placed = cv2.projectPoints(_seen(view).on_board, view.rvec, view.tvec, *lens.arrays)[0]
        gaps.append(np.linalg.norm(placed[:, 0] - _seen(view).in_image, axis=1))
    limit, trimmed = max(6 * float(np.median(np.concatenate(gaps))), 0.3), False
    for view, own in zip(views, gaps, strict=True):
        if own.max() > limit and len(own) > 2 * LEAST:
            seen, kept, trimmed = _seen(view), own < own.max(), True
            view.seen = Corners(seen.on_board[kept], seen.in_image[kept], seen.blur)
    return trimmed


def _require_enough(views: list[View], least: int) -> None:
    if (count := sum(not view.left_out for view in views)) >= least:
        return
    reasons = Counter(view.left_out.split(",")[0].split(":")[0] for view in views if view.left_out)
    lines = "".join(f"\n  {times} left out: {why}" for why, times in reasons.most_common(4))
    raise HoneError(
        f"Too few views: {count} of the {len(views)} images can be used, and {least} are needed. "
        f"Take about 20 sharp ones from all sides{', or give intrinsics=' * (least > 1)}.{lines}"
    )


def _from_one_angle() -> HoneError:
    return HoneError(
        "The images see the board from one angle, which cannot tell focal length from distance. "
        "Add some from each side, tilted by 30 to 45 degrees."
    )


def _require_accurate(found: Calibration, limit: float, *, fitted: bool) -> None:
    normals, lens = np.array([view.rotation[:, 2] for view in found.used]), found.lens
    if fitted and degrees(np.arccos(min((normals @ normals.T).min(), 1))) < TILT:
        raise _from_one_angle()
    if not found.error <= limit:
        cause = "the zoom never changes" if fitted else "the intrinsics are this camera's"
        raise HoneError(
            f"The corners are off by {found.error:.2f} pixels, and {limit:.2f} is the most to "
            f"trust. Check that the board is flat, that the images are sharp, and that {cause}."
        )
    for name, deviation in found.std.items():
        if not deviation <= MAX_STD * lens.fx:
            raise HoneError(
                f"The images give {name} only to within {deviation:.0f} pixels. Add some in which "
                "the board is nearer, is tilted, and lies in each corner of the image."
            )


def _notes(found: Calibration, size: Size, *, fitted: bool) -> list[str]:
    notes = [f"{view.name} is left out: {view.left_out}." for view in found.views if view.left_out]
    notes += ["The board has the layout of OpenCV before 4.6."] * (found.shown.layout == "old")
    notes += ["The board's colours are inverted."] * found.shown.inverted
    points = np.concatenate([_seen(view).in_image for view in found.used]).astype(np.float32)
    if fitted and (share := cv2.contourArea(cv2.convexHull(points)) / np.prod(size)) < 0.4:
        notes.append(f"The board covered {share:.0%} of the image. Beyond, distortion is a guess.")
    return notes
