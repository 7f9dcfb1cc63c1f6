from dataclasses import replace

import numpy as np
import pytest

from tests.episodes import SPEC, made_up
from vla.data.dataset import DeclaredStats
from vla.data.statistics import ColumnStats, DatasetStats, TimeGap

BLIND = replace(SPEC, cameras=())


def stats_of(episodes):
    stats = DatasetStats(BLIND)
    for number, episode in enumerate(episodes):
        stats.add(f"episode {number}", episode)
    return stats


def test_statistics_are_numpys_over_all_rows_however_they_come():
    rows = (1e4 + np.random.default_rng(0).exponential(size=(500, 3))).astype(np.float32)
    columns = ColumnStats(["a", "b", "c"], limit=rows.size)
    for part in np.split(rows, [1, 7, 300]):
        columns.add(part)
    found, rows = columns.summary(), rows.astype(float)
    assert columns.exact
    assert [found["q01"], found["q99"]] == np.quantile(rows, (0.01, 0.99), 0).tolist()
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(found[name], getattr(rows, name)(0), rtol=1e-9)


def test_beyond_the_limit_quantiles_come_from_a_sample_of_early_and_late_rows_alike():
    columns = ColumnStats(["ramp"], limit=4000)
    for part in np.split(np.arange(100_000, dtype=np.float32)[:, None], 50):
        columns.add(part)
    found = columns.summary()
    assert not columns.exact
    assert (found["min"], found["max"]) == ([0], [99_999])
    assert found["q01"] + found["q99"] == pytest.approx([1000, 99_000], abs=500)


def test_gaps_and_steps_back_in_time_are_found():
    stamps = np.array([0, 1, 2, 5, 6, 6, 7, 9]) / 30
    steady = replace(made_up(0, 8, BLIND), extras={"timestamp": np.arange(8, dtype="f") / 30})
    assert not [*stats_of([steady]).findings()]
    stats = stats_of([steady, replace(steady, extras={"timestamp": stamps})])
    assert stats.timestamps.longest[0] == TimeGap("episode 1", 3, pytest.approx(0.1))
    gaps, backwards = stats.findings()
    assert "2 gaps" in gaps
    assert "1 step, first at step 5 of episode 1" in backwards
    slow = stats_of([replace(steady, extras={"timestamp": np.arange(8) / 25})])
    assert [*slow.findings()] == ["Its time stamps run at 25 a second, and it claims 30."]


def test_quantiles_that_were_averaged_over_episodes_are_caught_and_true_ones_pass():
    episodes = [made_up(n, 50, BLIND) for n in range(4)]
    episodes = [replace(e, actions=e.actions + np.float32([n, 0])) for n, e in enumerate(episodes)]
    stats, rows = stats_of(episodes), np.concatenate([e.actions for e in episodes])
    true = {"min": rows.min(0), "std": rows.std(0, ddof=1), "q99": np.quantile(rows, 0.99, 0)}
    assert not [*stats.disagreements(DeclaredStats(4, 200, {"action": true}))]
    averaged = np.mean([np.quantile(e.actions, 0.99, 0) for e in episodes], 0)
    wrong = {"min": [0.0], "max": [np.nan, rows[:, 1].max()], "q99": [averaged[0], true["q99"][1]]}
    total, short, nan, quantile = stats.disagreements(DeclaredStats(4, 250, {"action": wrong}))
    assert "claims 250 frames, and 200" in total
    assert "min of the action has 1 numbers" in short
    assert "for dx it is nan" in nan
    assert "q99 of the action is wrong in 1 of 2 dimensions: for dx" in quantile
