"""The compiled loops: a z-buffer, and OpenGL's fixed-function lighting for each pixel.

All is in the camera's frame: x to the right, y down, and z ahead. A pixel has n x n samples of
depth, and is shaded once for each triangle that covers some of them, as in multisampling.
"""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Vector = tuple[float, float, float]
UV, PLANAR, CUBE_MAP = range(3)
ITEM = np.dtype(
    [
        ("pose", "i8"),  # Its row among the geoms and then the sites.
        ("levels", "i8", 2),
        ("texture", "i8", 2),
        ("mapping", "i8"),
        ("background", "i8"),  # Opaque, and fixed to the world.
        ("scale", "f8", 3),
        ("stretch", "f8"),  # How far each half of a capsule is moved along z.
        ("radius", "f8"),
        ("detail", "f8"),  # The length whose size in the image chooses the level.
        ("rgba", "f8", 4),
        ("specular", "f8"),
        ("shininess", "f8"),
        ("emission", "f8"),
        ("texture_scale", "f8", 3),
    ]
)
LIGHT = np.dtype(
    [
        ("pose", "i8"),  # Its row among the model's lights. The headlight has -1.
        ("directional", "i8"),
        ("ambient", "f8", 3),
        ("diffuse", "f8", 3),
        ("specular", "f8", 3),
        ("attenuation", "f8", 3),
        ("cutoff", "f8"),  # A cosine.
        ("exponent", "f8"),
        ("position", "f8", 3),
        ("direction", "f8", 3),
    ]
)
_EMPTY = -1
_DENSE = 100
"""On a mesh of more triangles than this, those that share a pixel share its shading."""
_compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_inlined = numba.njit(forceinline=True, fastmath=True, error_model="numpy")


@_compiled
def draw(
    colour: Array,
    depth: Array,
    samples: int,
    background: bool,
    view: Array,
    lens: Array,
    items: Array,
    poses: tuple[Array, ...],
    lights: Array,
    sky: tuple[int, int],
    meshes: tuple[Array, ...],
    textures: tuple[Array, ...],
) -> None:
    """Draw the `background` items, or else the others, over `colour` [H, W, 3] and 1 / `depth`.

    `view` [4, 3] is the camera's axes and its position. `lens` is the focal lengths and the centre,
    in samples, and the near and far planes. `poses` are the geoms' and sites' positions and
    rotations, and the lights' positions and directions.
    """
    lights = _placed(lights, view, poses[2], poses[3])
    frames = np.empty((len(items), 4, 3))
    chosen = np.empty(len(items), np.int64)
    owners = np.full((depth.shape[0], depth.shape[1], 2), _EMPTY, np.int32)
    for number in range(len(items)):
        row = items[number].pose
        _frame(frames[number], view, poses[0][row], poses[1][row])
        chosen[number] = _EMPTY
        if items[number].background == background:
            chosen[number] = _level(items[number], frames[number], lens, depth, samples, meshes[3])
    if background and sky[0] >= 0:
        _sky(colour, samples, view, lens, sky, textures)

    # The opaque ones are shaded together. Then come the others, one by one from the furthest.
    order = np.empty(len(items))
    for number in range(len(items)):
        centre = _row(frames[number], 3)
        order[number] = -1e30 if items[number].rgba[3] >= 1 else -_dot(centre, centre)
    box = np.array([depth.shape[1], depth.shape[0], -1, -1])
    for number in np.argsort(order, kind="mergesort"):
        if chosen[number] == _EMPTY:
            continue
        if items[number].rgba[3] < 1:
            _shade(
                colour, owners, box, samples, lens, items, frames, chosen, lights, meshes, textures
            )
        _cover(depth, owners, box, lens, items, frames, chosen, number, meshes)
    _shade(colour, owners, box, samples, lens, items, frames, chosen, lights, meshes, textures)


@_compiled
def resolve(colour: Array, samples: int) -> Array:
    """The mean of each pixel's samples."""
    height, width, count = colour.shape[0] // samples, colour.shape[1] // samples, samples**2
    image, sums = np.empty((height, width, 3), np.uint8), np.empty(3 * colour.shape[1], np.uint16)
    rows, share = colour.reshape(colour.shape[0], -1), 1 / count
    for y in range(height):
        sums[:] = 0
        for row in rows[y * samples : (y + 1) * samples]:
            for i in range(len(sums)):
                sums[i] += row[i]
        for x in range(width):
            for channel in range(3):
                total = 0
                for i in range(x * samples, (x + 1) * samples):
                    total += sums[np.uint64(3 * i + channel)]
                image[y, x, channel] = int(total * share + 0.5)
    return image


@_inlined
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_inlined
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@_inlined
def _plus(a: Vector, factor: float, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@_inlined
def _times(a: Vector, factor: float) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@_inlined
def _unit(a: Vector) -> Vector:
    return _times(a, 1 / math.sqrt(_dot(a, a) + 1e-30))


@_inlined
def _three(values: Array) -> Vector:
    return np.float64(values[0]), np.float64(values[1]), np.float64(values[2])


@_inlined
def _row(table: Array, row: int) -> Vector:
    return np.float64(table[row, 0]), np.float64(table[row, 1]), np.float64(table[row, 2])


@_inlined
def _turned(axes: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return _dot(axes[0], a), _dot(axes[1], a), _dot(axes[2], a)


@_inlined
def _unturned(axes: tuple[Vector, Vector, Vector], a: Vector) -> Vector:
    return _plus(_plus(_times(axes[0], a[0]), a[1], axes[1]), a[2], axes[2])


@_inlined
def _axes(frame: Array) -> tuple[Vector, Vector, Vector]:
    return _row(frame, 0), _row(frame, 1), _row(frame, 2)


@_inlined
def _sized(vertex: Vector, scale: Vector, stretch: float) -> Vector:
    z = vertex[2] * scale[2] + math.copysign(stretch, vertex[2])
    return vertex[0] * scale[0], vertex[1] * scale[1], z


@_compiled
def _frame(frame: Array, view: Array, position: Array, rotation: Array) -> None:
    """A shape's rotation and position in the camera's frame."""
    offset = _plus(_three(position), -1.0, _row(view, 3))
    for i in range(3):
        frame[3, i] = _dot(_row(view, i), offset)
        for j in range(3):
            frame[i, j] = _dot(_row(view, i), (rotation[j], rotation[3 + j], rotation[6 + j]))


@_compiled
def _placed(lights: Array, view: Array, positions: Array, directions: Array) -> Array:
    lights = lights.copy()
    for light in lights:
        position, direction = (0.0, 0.0, 0.0), (0.0, 0.0, 1.0)
        if light.pose >= 0:
            position = _turned(_axes(view), _plus(_row(positions, light.pose), -1.0, _row(view, 3)))
            direction = _unit(_turned(_axes(view), _row(directions, light.pose)))
        for i in range(3):
            light.position[i], light.direction[i] = position[i], direction[i]
    return lights


@_compiled
def _level(item: Any, frame: Array, lens: Array, depth: Array, samples: int, levels: Array) -> int:
    """The coarsest that is detailed enough, or _EMPTY if the item is out of view."""
    centre = _row(frame, 3)
    if centre[2] + item.radius < lens[4] or centre[2] - item.radius > lens[5]:
        return _EMPTY
    for axis in range(2):
        for side, edge in ((-1.0, 0), (1.0, depth.shape[1 - axis])):
            slope = (edge - 0.5 - lens[2 + axis]) / lens[axis]
            if side * (centre[axis] - slope * centre[2]) > item.radius * math.hypot(1, slope):
                return _EMPTY
    pixels = item.detail * lens[1] / samples / max(centre[2] - item.detail / 2, lens[4])
    level = item.levels[0]
    while level < item.levels[1] and levels[level, 4] < pixels:
        level += 1
    return int(level)


@_compiled
def _cover(
    depth: Array,
    owners: Array,
    box: Array,
    lens: Array,
    items: Array,
    frames: Array,
    chosen: Array,
    number: int,
    meshes: tuple[Array, ...],
) -> None:
    """Make an item's triangles the `owners` of the samples in which they are nearest.

    Edges are planes through the camera, so a triangle that reaches behind it needs no clipping.
    """
    vertices, faces, _, levels = meshes
    first, count, first_face, face_count = levels[chosen[number], :4].astype(np.int64)
    axes, centre = _axes(frames[number]), _row(frames[number], 3)
    scale, stretch = _three(items[number].scale), items[number].stretch
    height, width = depth.shape
    near, nearest, furthest = lens[4], 1 / lens[4], 1 / lens[5]
    points = np.empty((count, 5))  # Homogeneous coordinates in samples, and then plain ones.
    for i in range(count):
        local = _sized(_row(vertices, first + i), scale, stretch)
        x, y, z = _plus(centre, 1.0, _turned(axes, local))
        x, y = lens[0] * x + lens[2] * z, lens[1] * y + lens[3] * z
        points[i, 0], points[i, 1], points[i, 2] = x, y, z
        points[i, 3], points[i, 4] = x / max(z, near), y / max(z, near)

    for face in range(first_face, first_face + face_count):
        i, j, k = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        a, b, c = _row(points, i), _row(points, j), _row(points, k)
        across_a = _cross(c, b)
        volume = _dot(a, across_a)
        if not volume > 1e-18 or max(a[2], b[2], c[2]) < near:
            continue
        left, top, right, bottom = 0, 0, width - 1, height - 1
        if min(a[2], b[2], c[2]) >= near:
            left = max(left, math.ceil(min(points[i, 3], points[j, 3], points[k, 3])))
            right = min(right, math.floor(max(points[i, 3], points[j, 3], points[k, 3])))
            top = max(top, math.ceil(min(points[i, 4], points[j, 4], points[k, 4])))
            bottom = min(bottom, math.floor(max(points[i, 4], points[j, 4], points[k, 4])))
            if left > right or top > bottom:
                continue
        box[0], box[1] = min(box[0], left), min(box[1], top)
        box[2], box[3] = max(box[2], right), max(box[3], bottom)
        across_b, across_c = _cross(a, c), _cross(b, a)
        plane = _times(_plus(_plus(across_a, 1.0, across_b), 1.0, across_c), 1 / volume)
        for y in range(top, bottom + 1):
            low, high = float(left), float(right)
            for edge in (across_a, across_b, across_c):
                rest = edge[1] * y + edge[2]
                crossing = -rest / (edge[0] if edge[0] else 1e-30)
                low = max(low, crossing - 1e-7) if edge[0] >= 0 else low
                high = min(high, crossing + 1e-7) if edge[0] < 0 else high
            if low > high:
                continue
            row, rest = np.uint32(y), plane[1] * y + plane[2]
            for x in range(math.ceil(low), math.floor(high) + 1):
                column, inverse = np.uint32(x), np.float32(plane[0] * x + rest)
                if inverse > depth[row, column] and furthest < inverse < nearest:
                    depth[row, column] = inverse
                    owners[row, column, 0], owners[row, column, 1] = number, face


@_compiled
def _shade(
    colour: Array,
    owners: Array,
    box: Array,
    samples: int,
    lens: Array,
    items: Array,
    frames: Array,
    chosen: Array,
    lights: Array,
    meshes: tuple[Array, ...],
    textures: tuple[Array, ...],
) -> None:
    """Colour the samples in `box` that have owners. Then they have none, and it is empty."""
    vertices, faces, corners, levels = meshes
    texels, mipmaps = textures
    for top in range(box[1] // samples * samples, box[3] + 1, samples):
        for y in range(top, top + samples):
            for x in range(box[0], box[2] + 1):
                number, face = owners[np.uint32(y), np.uint32(x), 0], owners[y, x, 1]
                if number == _EMPTY:
                    continue
                item, left = items[number], x // samples * samples
                first, face_count = int(levels[chosen[number], 0]), levels[chosen[number], 3]
                count, across, down = 0, 0.0, 0.0
                for v in range(y, top + samples):
                    for u in range(left, left + samples):
                        if owners[v, u, 0] == number and owners[v, u, 1] == face:
                            count, across, down = count + 1, across + u, down + v
                ray = (across / count - lens[2]) / lens[0], (down / count - lens[3]) / lens[1], 1.0

                axes = (
                    (frames[number, 0, 0], frames[number, 0, 1], frames[number, 0, 2]),
                    (frames[number, 1, 0], frames[number, 1, 1], frames[number, 1, 2]),
                    (frames[number, 2, 0], frames[number, 2, 1], frames[number, 2, 2]),
                )
                centre = frames[number, 3, 0], frames[number, 3, 1], frames[number, 3, 2]
                scale = item.scale[0], item.scale[1], item.scale[2]
                a = _sized(_row(vertices, first + faces[face, 0]), scale, item.stretch)
                b = _sized(_row(vertices, first + faces[face, 1]), scale, item.stretch)
                c = _sized(_row(vertices, first + faces[face, 2]), scale, item.stretch)
                eye, sight = _unturned(axes, _times(centre, -1.0)), _unturned(axes, ray)
                ab, ac, from_a = _plus(b, -1.0, a), _plus(c, -1.0, a), _plus(eye, -1.0, a)
                area, twist = _cross(ab, ac), _cross(from_a, sight)
                slant = -1 / min(_dot(sight, area), -1e-30)
                distance = _dot(from_a, area) * slant
                to_b, to_c = _dot(ac, twist) * slant, -_dot(ab, twist) * slant
                weights = 1 - to_b - to_c, to_b, to_c

                normal = (
                    _blend(corners, face, 0, weights) / scale[0],
                    _blend(corners, face, 1, weights) / scale[1],
                    _blend(corners, face, 2, weights) / scale[2],
                )
                shade = _lit(item, lights, _times(ray, distance), _unit(_turned(axes, normal)))
                if item.texture[0] >= 0:
                    size = math.sqrt(_dot(area, area))
                    footprint = distance * samples / lens[1] * math.sqrt(size * slant)
                    point = _plus(eye, distance, sight)
                    side, s, t, stride = _coordinates(item, point, corners, face, weights, size)
                    span = item.texture[0], item.texture[1]
                    texel = _texel(texels, mipmaps, span, side, s, t, stride * footprint)
                    shade = shade[0] * texel[0], shade[1] * texel[1], shade[2] * texel[2]

                alpha, is_dense = min(item.rgba[3], 1.0), face_count > _DENSE
                for v in range(y, top + samples):
                    for u in range(left, left + samples):
                        if owners[v, u, 0] == number and (is_dense or owners[v, u, 1] == face):
                            owners[v, u, 0] = _EMPTY
                            for i in range(3):
                                behind = (1 - alpha) * colour[v, u, i]
                                colour[v, u, i] = int(255 * alpha * shade[i] + behind + 0.5)
    box[0], box[1], box[2], box[3] = colour.shape[1], colour.shape[0], -1, -1


@_inlined
def _blend(corners: Array, face: int, column: int, weights: Vector) -> float:
    own = corners[face, 0, column], corners[face, 1, column], corners[face, 2, column]
    return own[0] * weights[0] + own[1] * weights[1] + own[2] * weights[2]


@_inlined
def _lit(item: Any, lights: Array, point: Vector, normal: Vector) -> Vector:
    to_eye, glow = _unit(_times(point, -1.0)), item.emission + (0.0 if len(lights) else 0.3)
    matte, gloss = (glow, glow, glow), (0.0, 0.0, 0.0)
    for n in range(len(lights)):
        light = lights[n]
        strength, aim = 1.0, _three(light.direction)
        to_light = _times(aim, -1.0)
        if not light.directional:
            to_light = _plus(_three(light.position), -1.0, point)
            length = math.sqrt(_dot(to_light, to_light)) + 1e-12
            to_light = _times(to_light, 1 / length)
            inside = -_dot(to_light, aim)
            if inside < light.cutoff:
                continue
            fading = _dot(_three(light.attenuation), (1.0, length, length**2))
            strength = max(inside, 0.0) ** light.exponent / fading
        matte = _plus(matte, strength, _three(light.ambient))
        facing = _dot(normal, to_light)
        if facing > 0:
            matte = _plus(matte, strength * facing, _three(light.diffuse))
            mirror = max(_dot(normal, _unit(_plus(to_light, 1.0, to_eye))), 0.0)
            if item.specular > 0 and item.shininess * (1 - mirror) < 5:
                shine = np.float32(mirror) ** np.float32(item.shininess)
                gloss = _plus(gloss, strength * item.specular * shine, _three(light.specular))
    return (
        min(max(item.rgba[0] * matte[0] + gloss[0], 0.0), 1.0),
        min(max(item.rgba[1] * matte[1] + gloss[1], 0.0), 1.0),
        min(max(item.rgba[2] * matte[2] + gloss[2], 0.0), 1.0),
    )


@_inlined
def _coordinates(
    item: Any, point: Vector, corners: Array, face: int, weights: Vector, size: float
) -> tuple[int, float, float, float]:
    """The texture's face (-1 if it is flat), the place on it, and the share of it in a metre."""
    scale = _three(item.texture_scale)
    point = point[0] * scale[0], point[1] * scale[1], point[2] * scale[2]
    if item.mapping == UV:
        s, t = corners[face, 0, 3], corners[face, 0, 4]
        area = (corners[face, 1, 3] - s) * (corners[face, 2, 4] - t)
        area -= (corners[face, 2, 3] - s) * (corners[face, 1, 4] - t)
        stride = math.sqrt(abs(area) / size)
        found = -1, _blend(corners, face, 3, weights), _blend(corners, face, 4, weights), stride
    elif item.mapping == PLANAR:
        stride = math.sqrt(abs(scale[0] * scale[1])) / 2
        found = -1, point[0] / 2 - 0.5, -point[1] / 2 - 0.5, stride
    else:
        side, s, t, stride = _on_cube(point)
        found = side, s, t, stride * math.sqrt(scale[0] * scale[1] * scale[2] / scale[side // 2])
    return found


@_inlined
def _on_cube(direction: Vector) -> tuple[int, float, float, float]:
    """As OpenGL lays out a cube map."""
    x, y, z = direction
    if abs(x) >= max(abs(y), abs(z)):
        side, major, s, t = int(x < 0), abs(x), -z if x > 0 else z, -y
    elif abs(y) >= abs(z):
        side, major, s, t = 2 + int(y < 0), abs(y), x, z if y > 0 else -z
    else:
        side, major, s, t = 4 + int(z < 0), abs(z), x if z > 0 else -x, -y
    stride = 0.5 / (major + 1e-12)
    return side, 0.5 + s * stride, 0.5 + t * stride, stride


@_inlined
def _texel(
    texels: Array, mipmaps: Array, span: tuple[int, int], side: int, s: float, t: float, step: float
) -> Vector:
    """Bilinear, in the mipmap whose texels are about `step` apart. A flat texture repeats."""
    level = span[0]
    while level < span[1] and step**2 * mipmaps[level, 1] * mipmaps[level, 2] > 2:
        level += 1
    width, height = mipmaps[level, 1], mipmaps[level, 2]
    first = mipmaps[level, 0] + (max(side, 0) * width * height if mipmaps[level, 3] > 1 else 0)
    x, y = (s - np.floor(s)) * width - 0.5, (t - np.floor(t)) * height - 0.5
    # Clamped, so that even a coordinate that is not finite reads inside the texture.
    left, top = min(max(math.floor(x), -1), width - 1), min(max(math.floor(y), -1), height - 1)
    x, y, right, bottom = x - left, y - top, left + 1, top + 1
    if left < 0 or right == width:
        left, right = (width - 1, 0) if side < 0 else (max(left, 0), max(left, 0))
    if top < 0 or bottom == height:
        top, bottom = (height - 1, 0) if side < 0 else (max(top, 0), max(top, 0))
    top, bottom = first + top * width, first + bottom * width
    upper = _plus(_times(_row(texels, top + left), 1 - x), x, _row(texels, top + right))
    lower = _plus(_times(_row(texels, bottom + left), 1 - x), x, _row(texels, bottom + right))
    return _plus(_times(upper, (1 - y) / 255), y / 255, lower)


@_compiled
def _sky(
    colour: Array,
    samples: int,
    view: Array,
    lens: Array,
    sky: tuple[int, int],
    textures: tuple[Array, ...],
) -> None:
    axes, middle, (texels, mipmaps) = _axes(view), (samples - 1) / 2, textures
    for top in range(0, colour.shape[0], samples):
        for left in range(0, colour.shape[1], samples):
            ray = (left + middle - lens[2]) / lens[0], (top + middle - lens[3]) / lens[1], 1.0
            x, y, z = _unturned(axes, ray)
            side, s, t, stride = _on_cube((x, z, -y))
            texel = _texel(texels, mipmaps, sky, side, s, t, stride * samples / lens[1])
            for v in range(top, top + samples):
                for u in range(left, left + samples):
                    for i in range(3):
                        colour[v, u, i] = int(255 * texel[i] + 0.5)
