"""OpenGL's fixed-function lighting, for a batch of fragments at a time.

Each loop is free of branches and calls, and in float32, so that it becomes vector instructions.
"""

from typing import Any

import numpy as np

from sims.raster.kernels.jit import called, inlined
from sims.raster.kernels.tables import Array
from sims.raster.kernels.vectors import dot, plus, times

_F: Any = np.float32
_ZERO, _HALF, _ONE, _TINY = _F(0), _F(0.5), _F(1), _F(1e-30)


@called
def light(batch: Any, count: int, lights: Array) -> None:
    """Fill in the `colour` of the first `count` fragments."""
    glow = _F(0.0 if len(lights) else 0.3)
    for i in range(count):
        point, normal = _column(batch.point, i), _column(batch.normal, i)
        size = np.sqrt(dot(normal, normal) + _TINY)
        # The mean of normals that differ is shorter than 1, and so is their mean diffuse light.
        batch.flatness[i] = min(size, _ONE) if batch.flatness[i] < _ONE else _ONE
        _store(batch.normal, i, times(normal, _ONE / size))
        _store(batch.eye, i, times(point, -_ONE / np.sqrt(dot(point, point) + _TINY)))
        own = batch.emission[i] + glow
        _store(batch.matte, i, (own, own, own))
        _store(batch.gloss, i, (_ZERO, _ZERO, _ZERO))

    for n in range(len(lights)):
        lamp = lights[n]
        aim, position, fading = (
            _three(lamp.direction),
            _three(lamp.position),
            _three(lamp.attenuation),
        )
        colours = _three(lamp.ambient), _three(lamp.diffuse), _three(lamp.specular)
        cutoff, exponent = lamp.cutoff, lamp.exponent
        if lamp.directional:
            for i in range(count):
                _add(batch, i, times(aim, -_ONE), _ONE, colours)
            continue
        for i in range(count):
            towards = plus(position, -_ONE, _column(batch.point, i))
            distance = np.sqrt(dot(towards, towards) + _TINY)
            towards = times(towards, _ONE / distance)
            inside = -dot(towards, aim)
            strength = _power(max(inside, _ZERO), exponent)
            strength /= max(dot(fading, (_ONE, distance, distance * distance)), _TINY)
            _add(batch, i, towards, strength if inside >= cutoff else _ZERO, colours)

    for i in range(count):
        batch.colour[i] = _byte(batch, 0, i) | _byte(batch, 1, i) << 8 | _byte(batch, 2, i) << 16


@inlined
def _add(batch: Any, i: int, towards: Any, strength: Any, colours: Any) -> None:
    normal, halfway = _column(batch.normal, i), plus(towards, _ONE, _column(batch.eye, i))
    facing = max(dot(normal, towards), _ZERO) * batch.flatness[i]
    mirror = max(dot(normal, halfway), _ZERO) / np.sqrt(dot(halfway, halfway) + _TINY)
    shine = strength * batch.specular[i] * _power(mirror, batch.shininess[i])
    matte = plus(_column(batch.matte, i), strength, plus(colours[0], facing, colours[1]))
    gloss = plus(_column(batch.gloss, i), shine if facing > _ZERO else _ZERO, colours[2])
    _store(batch.matte, i, matte)
    _store(batch.gloss, i, gloss)


@inlined
def _power(base: Any, exponent: Any) -> Any:
    """Of a `base` from 0 to 1, by short series for the logarithm and the exponential."""
    u = (base - _ONE) / (base + _ONE)
    v = u * u
    series = _ONE + v * (_F(1 / 3) + v * (_F(1 / 5) + v * (_F(1 / 7) + v * _F(1 / 4))))
    x = max(_F(2 / 32) * exponent * u * series, _F(-0.5))
    y = _ONE + x * (_ONE + _HALF * x)
    y *= y
    y *= y
    y *= y
    y *= y
    return y * y


@inlined
def _byte(batch: Any, channel: int, i: int) -> Any:
    lit = batch.rgb[channel, i] * batch.matte[channel, i] + batch.gloss[channel, i]
    texel = _F(np.int32(batch.texel[i] >> 8 * channel & 255))
    return np.int32(min(max(lit, _ZERO), _ONE) * texel + _HALF)


@inlined
def _three(values: Array) -> Any:
    return values[0], values[1], values[2]


@inlined
def _column(table: Array, i: int) -> Any:
    return table[0, i], table[1, i], table[2, i]


@inlined
def _store(table: Array, i: int, values: Any) -> None:
    table[0, i], table[1, i], table[2, i] = values
