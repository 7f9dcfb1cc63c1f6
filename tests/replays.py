"""Replay buffers whose rows say which step of which episode they are."""

import numpy as np

from algos.off_policy.replay import EpisodeEntry, ReplayBuffer


def stamped(number, steps):
    step = np.arange(steps + 1)
    return {
        "state": np.stack([np.full_like(step, number), step], 1).astype(np.float32),
        "encoded/frame": np.tile(((7 * number + step) % 256).astype(np.uint8)[:, None], 200),
        "choice": np.zeros((steps + 1, 2), np.float32),
        "reward": np.zeros(steps + 1, np.float32),
        "steps": (step < steps).astype(np.int32),
        "guided": np.zeros(steps + 1, bool),
    }


def add(replay, steps, success=False, demonstration=False, taken=()):
    rows = stamped(len(replay), steps)
    rows["reward"][-2] = success
    rows["guided"][list(range(steps) if demonstration else taken)] = True
    replay.append(EpisodeEntry(None, demonstration, steps, len(taken), success, success), rows)


def filled(folder, episodes):
    replay = ReplayBuffer(folder)
    for steps, success in episodes:
        add(replay, steps, success)
    return replay
