"""The most that any simulator may be asked for. Its config checks this before anything is made."""

from vla.errors import HoneError

MAX_ENVS, MAX_WORKER_ENVS = 65_536, 4096
"""The most envs in one batched scene, and in worker processes."""
MAX_IMAGE_SIZE = 4096
MAX_FRAME_BYTES = 16 * 10**9
"""The most bytes in one observation of the whole batch."""


def require_within_limits(
    num_envs: int | None, image_size: int | None, cameras: int, max_envs: int = MAX_ENVS
) -> None:
    """None is a default that the simulator chooses."""
    if num_envs and num_envs > max_envs:
        raise HoneError(f"num_envs may be at most {max_envs:,}, not {num_envs:,}. Lower it.")
    if image_size and image_size > MAX_IMAGE_SIZE:
        raise HoneError(
            f"image_size may be at most {MAX_IMAGE_SIZE:,}, not {image_size:,}. Lower it."
        )
    if (frames := 3 * (num_envs or 1) * (image_size or 0) ** 2 * cameras) > MAX_FRAME_BYTES:
        raise HoneError(
            f"One frame from each camera of each env would take {frames / 1e9:,.0f} GB, and the "
            f"limit is {MAX_FRAME_BYTES / 1e9:.0f} GB. Lower sim.num_envs or sim.image_size."
        )
