"""MuJoCo on CPU cores."""

from sims.mujoco import gl

try:
    import mujoco  # noqa: F401
except (RuntimeError, AttributeError, OSError) as error:  # It loads what MUJOCO_GL names.
    raise gl.no_gl(error) from error
