"""An arm's MJCF or URDF, read as its maker publishes it."""

import os
import re
import warnings
import xml.etree.ElementTree as ET
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import mujoco
import numpy as np

from sims.robots.shapes import Floats
from vla.errors import HoneError, suggest
from vla.files import user_path

_READABLE = (".stl", ".obj", ".msh")


@dataclass(frozen=True)
class ArmSource:
    name: str
    """The file's name, for messages."""
    model: mujoco.MjModel
    speeds: Mapping[str, float]
    """The joints' top speeds, which only URDF states."""

    def names(self, kind: str) -> list[str]:
        """The name of each body, joint or site, by its id."""
        count = {"body": "nbody", "joint": "njnt", "site": "nsite"}[kind]
        return [getattr(self.model, kind)(i).name for i in range(getattr(self.model, count))]

    def find(self, kind: str, name: str, key: str) -> int:
        """The id of what `sim.arm.<key>` names."""
        if name not in (names := self.names(kind)):
            raise self.lacks(kind, name, key, names)
        return names.index(name)

    def lacks(self, kind: str, name: str, key: str, names: list[str]) -> HoneError:
        offer = suggest(name, names)
        listed = f" It has {', '.join(names)}." if offer.startswith("Did") else ""
        return HoneError(f"sim.arm.{key}: {self.name} has no {kind} {name!r}. {offer}{listed}")

    def lineage(self, body: int) -> list[int]:
        """The bodies from the top of the tree down to `body`, without the world."""
        return [*self.lineage(int(self.model.body_parentid[body])), body] if body else []


def read(path: Path, packages: Mapping[str, str]) -> ArmSource:
    try:
        root = ET.fromstring(path.read_bytes())
    except OSError as error:
        raise HoneError(f"Cannot read {path}: {error.strerror}. Check sim.arm.file.") from error
    except (ET.ParseError, LookupError, ValueError) as error:
        if path.suffix.lower() != ".xml":  # MuJoCo itself allows -- in a comment.
            raise HoneError(f"{path} is not an MJCF or URDF file: {error}.") from error
        root = ET.Element("mujoco")
    if root.tag not in ("robot", "mujoco"):
        raise HoneError(f"{path} holds <{root.tag}>. It must be MJCF (<mujoco>) or URDF (<robot>).")
    try:
        is_urdf = root.tag == "robot"
        spec = _urdf(root, path, packages) if is_urdf else mujoco.MjSpec.from_file(str(path))
        spec.compiler.fusestatic = False
        for kind, elements in (("body", spec.bodies), ("joint", spec.joints)):
            for index, element in enumerate(elements):
                element.name = element.name or f"unnamed_{kind}{index}"
        speeds = {
            joint.attrib["name"]: float(limit.get("velocity", 0))
            for joint in root.iterfind("joint")
            for limit in joint.iterfind("limit")
        }
        with warnings.catch_warnings(action="ignore"):  # Of textures and such, which go unused.
            return ArmSource(path.name, spec.compile(), speeds)
    except ValueError as error:
        raise HoneError(f"MuJoCo cannot load {path}: {str(error).strip()}") from error


def _urdf(root: ET.Element, path: Path, packages: Mapping[str, str]) -> mujoco.MjSpec:
    if any("xacro" in element.tag for element in root.iter()):
        raise HoneError(f"{path} is a xacro template. Expand it: xacro {path.name} > arm.urdf")
    meshdir = next((c.get("meshdir", "") for c in root.iterfind("mujoco/compiler")), "")
    for own in root.findall("mujoco"):
        root.remove(own)
    for link in root.iterfind("link"):
        for part in [*link.iterfind("visual"), *link.iterfind("collision")]:
            part.attrib.pop("name", None)  # URDF lets names repeat.
            if (mesh := part.find("geometry/mesh")) is None:
                continue
            name = mesh.get("filename", "")
            if name.lower().endswith(_READABLE):
                mesh.set("filename", str(_locate(name, path, meshdir, packages)))
            elif part.tag == "visual":
                link.remove(part)  # The link's collision shapes are drawn instead.
            else:
                raise HoneError(
                    f"Link {link.get('name')!r} of {path.name} collides as {name}, which MuJoCo "
                    "cannot read. Convert that mesh to STL or OBJ."
                )
    options = {"discardvisual": "false", "fusestatic": "false", "strippath": "false"}
    options |= {"balanceinertia": "true", "boundmass": "1e-4", "boundinertia": "1e-9"}
    ET.SubElement(ET.SubElement(root, "mujoco"), "compiler", options)
    spec = mujoco.MjSpec.from_string(ET.tostring(root, "unicode"))
    solid = {geom.meshname for geom in spec.geoms if geom.contype}
    for asset in spec.meshes:
        if asset.name not in solid:
            asset.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # A decal has no volume.
        if asset.file.lower().endswith(".stl"):
            vertices, faces = np.unique(_stl(Path(asset.file)), axis=0, return_inverse=True)
            asset.file, asset.uservert, asset.userface = "", vertices.ravel(), faces.ravel()
    return spec


def _stl(path: Path) -> Floats:
    """[3 F, 3]: each triangle's corners. MuJoCo reads neither text STL nor over 200,000 faces."""
    data = path.read_bytes()
    count = int.from_bytes(data[80:84], "little")
    if count and len(data) >= 84 + 50 * count:
        face = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
        return np.frombuffer(data, face, count, 84)["corners"].reshape(-1, 3).astype(float)
    corners = re.findall(rb"vertex\s+(\S+)\s+(\S+)\s+(\S+)", data)
    if not corners or len(corners) % 3:
        raise HoneError(f"{path} is not a whole STL file. If it is in Git LFS, run: git lfs pull")
    return np.array(corners, float)


def _locate(name: str, urdf: Path, meshdir: str, packages: Mapping[str, str]) -> Path:
    folder = urdf.absolute().parent
    if match := re.fullmatch(r"(?:package|model)://([^/]+)/(.*)", name):
        package, rest = match.groups()
        places = [root / rest for root in _package_folders(package, folder, packages)]
        fix = f"Give the folder of {package} as sim.arm.packages.{package}=FOLDER."
    else:
        rest = unquote(name[7:]) if name.startswith("file://") else name
        places, fix = [folder / rest], f"It was looked for at {folder / rest}."
    for place in [*places, folder / meshdir / Path(rest).name]:
        if place.is_file():
            return place.absolute()
    raise HoneError(f"{urdf.name} needs the mesh {name}, which is not there. {fix}")


def _package_folders(package: str, folder: Path, given: Mapping[str, str]) -> Iterator[Path]:
    """Where a ROS package may be, the likeliest first."""
    if package in given:
        yield user_path(given[package])
        return
    above = [folder, *folder.parents]
    yield from (parent / package for parent in above)
    for variable, inside in (("AMENT_PREFIX_PATH", "share"), ("ROS_PACKAGE_PATH", "")):
        for prefix in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            yield Path(prefix, inside, package)
    yield from above  # A download's folder is often not named after its package.
