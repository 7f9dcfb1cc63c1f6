"""Drawing a list of items, the sky, and the image that comes of them."""

from sims.raster.kernels.coverage import cover
from sims.raster.kernels.jit import kernel
from sims.raster.kernels.shading import shade
from sims.raster.kernels.tables import Array, Buffers, Frustum, Meshes, Signed, Textures, Unsigned
from sims.raster.kernels.textures import on_cube, texel
from sims.raster.kernels.vectors import blend, row

_DRAWN = -1e30
"""In place of an item's distance."""


@kernel
def draw(
    buffers: Buffers, lens: Frustum, meshes: Meshes, textures: Textures, items: Array, lights: Array
) -> None:
    """Draw over the buffers: all that is opaque, and then the rest one by one from the furthest."""
    box = empty = lens.width, lens.height, Signed(-1), Signed(-1)
    alpha = 1.0
    for number in range(len(items)):
        if items[number].rgba[3] >= 1:
            box = cover(buffers, lens, meshes, items[number], number, box)
            items[number].distance = _DRAWN
    while True:
        shade(buffers, lens, meshes, textures, items, lights, box, alpha)
        furthest, distance = 0, _DRAWN
        for number in range(len(items)):
            if items[number].distance > distance:
                furthest, distance = number, items[number].distance
        if distance == _DRAWN:
            return
        box = cover(buffers, lens, meshes, items[furthest], Signed(furthest), empty)
        alpha, items[furthest].distance = items[furthest].rgba[3], _DRAWN


@kernel
def draw_sky(
    buffers: Buffers, lens: Frustum, textures: Textures, sky: tuple[int, int], view: Array
) -> None:
    """Into the samples in which nothing has been drawn."""
    axes, step, depth = (row(view, 0), row(view, 1), row(view, 2)), lens.samples, buffers.depth
    extra = step - 1
    offsets = (
        Unsigned(0),
        Unsigned(extra),
        Unsigned(extra * lens.width),
        Unsigned(extra * lens.width + extra),
    )
    for top in range(0, lens.height, step):
        down = (top + extra / 2 - lens.centre_y) / lens.focal_y
        for left in range(0, lens.width, step):
            first, is_open = Unsigned(top * lens.width + left), False
            for offset in offsets:
                is_open |= depth[first + offset] == 0
            if not is_open:
                continue
            x, y, z = blend(axes, ((left + extra / 2 - lens.centre_x) / lens.focal_x, down, 1.0))
            side, s, t, scale = on_cube((x, z, -y))
            colour = texel(textures, sky, side, s, t, (scale * step / lens.focal_y) ** 2)
            for offset in offsets:
                if depth[first + offset] == 0:
                    buffers.colour[first + offset] = colour


@kernel
def resolve(colour: Array, lens: Frustum, image: Array) -> None:
    """Fill `image`, flat RGB, with the mean of each pixel's samples. It spoils `colour`."""
    width = lens.width // lens.samples
    for y in range(lens.height // lens.samples):
        means = upper = colour[y * lens.samples * lens.width :]
        if lens.samples == 2:
            lower = upper[lens.width :]
            for x in range(width):
                a, b, c, d = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
                outer = (a & 0xFF00FF) + (b & 0xFF00FF) + (c & 0xFF00FF) + (d & 0xFF00FF) + 0x20002
                green = (a & 0xFF00) + (b & 0xFF00) + (c & 0xFF00) + (d & 0xFF00) + 0x200
                means[x] = outer >> 2 & 0xFF00FF | green >> 2 & 0xFF00
        out = image[3 * y * width :]
        for x in range(width):
            out[3 * x], out[3 * x + 1], out[3 * x + 2] = means[x], means[x] >> 8, means[x] >> 16
