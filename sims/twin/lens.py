"""A camera's intrinsics, and the files that people have them in."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import yaml
from numpy.typing import NDArray

from vla.config import Positive, build
from vla.errors import HoneError
from vla.files import check_format, read_yaml

FORMAT, VERSION = "hone-calibration", 1
_MODELS = ("plumb_bob", "rational_polynomial")


@dataclass(frozen=True)
class Lens:
    """OpenCV's pinhole, in pixels, where the middle of the first is 0."""

    fx: Annotated[float, Positive]
    fy: Annotated[float, Positive]
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 5
    width: Annotated[int | None, Positive] = None
    """The width of the calibrated images, in pixels. By default, that of the images at hand."""
    height: Annotated[int | None, Positive] = None

    def __post_init__(self) -> None:
        if len(self.distortion) not in (4, 5, 8, 12, 14):
            raise HoneError("distortion needs k1, k2, p1, p2 and k3, or OpenCV's 4, 8, 12 or 14.")

    @property
    def arrays(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        matrix = [[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]]
        return np.array(matrix), np.array(self.distortion)

    def resized(self, size: tuple[int, ...]) -> "Lens":
        """For the same images at another width and height."""
        x, y = size[0] / (self.width or size[0]), size[1] / (self.height or size[1])
        centre = (self.cx + 0.5) * x - 0.5, (self.cy + 0.5) * y - 0.5
        return Lens(self.fx * x, self.fy * y, *centre, self.distortion, size[0], size[1])

    def camera_info(self) -> str:
        """As ROS's camera drivers read it."""

        def matrix(values: Any) -> dict[str, Any]:
            rows, columns = np.atleast_2d(values).shape
            return {"rows": rows, "cols": columns, "data": np.ravel(values).tolist()}

        own, distortion = self.arrays
        info = {
            "image_width": self.width,
            "image_height": self.height,
            "camera_name": "camera",
            "camera_matrix": matrix(own),
            "distortion_model": _MODELS[len(distortion) > 5],
            "distortion_coefficients": matrix(np.pad(distortion, (0, len(distortion) == 4))),
            "rectification_matrix": matrix(np.eye(3)),
            "projection_matrix": matrix(np.pad(own, [(0, 0), (0, 1)])),
        }
        return yaml.safe_dump(info, sort_keys=False, default_flow_style=None, width=200)


def read_lens(path: Path) -> Lens:
    """OpenCV's YAML, ROS's camera_info, or plain fx, fy, cx and cy, as in calibrate's summary."""
    path = path / "summary.json" if path.is_dir() else path
    data = read_yaml(path, without=r"%YAML[: ]1\.\d|!!opencv-matrix")
    data = {str(k).lower(): v for k, v in data.items()} if isinstance(data, dict) else {}
    if data.get("format") == FORMAT:
        check_format(data, FORMAT, VERSION, path)

    def first(*keys: str) -> Any:
        found = next((data[key] for key in keys if key in data), None)
        return found.get("data") if isinstance(found, dict) else found

    if (model := first("distortion_model")) not in (None, *_MODELS) or first("fisheye_model"):
        raise HoneError(f"{path} is of a {model or 'fisheye'} lens. Leave intrinsics= out.")
    own = {
        **{key: data[key] for key in ("fx", "fy", "cx", "cy") if key in data},
        "distortion": first(
            "distortion", "distortion_coefficients", "dist_coeffs", "distcoeffs", "d"
        ),
        "width": first("width", "image_width"),
        "height": first("height", "image_height"),
    }
    if any(key in data for key in ("k1", "k2")):
        own["distortion"] = [data.get(key, 0) for key in ("k1", "k2", "p1", "p2", "k3")]
    with suppress(ValueError, TypeError):
        matrix = np.array(first("camera_matrix", "cameramatrix", "k"), float).reshape(3, 3).tolist()
        own |= {"fx": matrix[0][0], "fy": matrix[1][1], "cx": matrix[0][2], "cy": matrix[1][2]}
    if "fx" not in own:
        raise HoneError(f"{path} has no camera_matrix of nine numbers, and no fx, fy, cx and cy.")
    if unused := [key for key in data if key.startswith("dist") and not own["distortion"]]:
        raise HoneError(f"{path} has {unused[0]}, but no numbers under distortion. Add them.")
    with suppress(ValueError):
        own["distortion"] = own["distortion"] and np.ravel(own["distortion"]).tolist()
    return build(Lens, {key: value for key, value in own.items() if value is not None}, str(path))
