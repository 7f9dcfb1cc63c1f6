import base64
import html
import io
import json
import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest

from tests.episodes import SPEC, awkward, made_up, paint_of
from vla.data.statistics import EXACT_NUMBERS
from vla.data.store import EpisodeStore
from vla.spec import Camera


def stored(episodes, spec=SPEC):
    store = EpisodeStore.create("a", spec)
    for episode in episodes:
        store.append(episode)
    return store


def films(page):
    for data in re.findall(r'video/mp4;base64,([^"]+)', Path(page).read_text()):
        with av.open(io.BytesIO(base64.b64decode(data))) as film:
            codec = film.streams.video[0].codec_context
            assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
            yield [picture.to_ndarray(format="rgb24") for picture in film.decode(video=0)]


def test_json_is_all_that_is_printed_and_comes_from_the_frames(call):
    episodes = [made_up(number, 3 + number) for number in range(3)]
    for episode in episodes:
        episode.actions[:, 1] = -1
    stored(episodes)
    outcome = call("inspect-dataset", "src=a", "json=true")
    found, actions = outcome.summary, np.concatenate([e.actions for e in episodes]).astype(float)
    assert outcome.err == ""
    assert (found["episodes"], found["frames"], found["fps"]) == (3, 12, 30)
    assert found["tasks"] == [episode.instruction for episode in episodes]
    assert found["action_q01"] == np.quantile(actions, 0.01, 0).tolist()
    assert found["action_q99"] == np.quantile(actions, 0.99, 0).tolist()
    assert found["action_constant"] == [1]
    assert found["success"] == {"succeeded": 2, "failed": 1, "unknown": 0}
    plain = call("inspect-dataset", "src=a", "only.success=true")
    assert plain.summary["frames"] == 8
    assert "constant in 1 of 2 dimensions: grip = -1" in plain.err


def test_the_page_plays_episodes_from_all_over_at_a_reduced_size(call):
    spec = replace(SPEC, cameras=(Camera("front", 301, 401),))
    stored((made_up(number, 2, spec) for number in range(5)), spec)
    page = call("inspect-dataset", "src=a", "out=look", "show=3").summary["page"]
    shown = [*films(page)]
    assert [[*map(paint_of, film)] for film in shown] == [[0, 1], [600, 601], [1200, 1201]]
    assert shown[0][0].shape == (240, 320, 3)
    assert "Zoë's <b>" not in (text := Path(page).read_text())
    assert "Zoë's <b>" in html.unescape(text)


def test_a_long_episode_is_never_held_whole(call):
    spec = replace(SPEC, cameras=(Camera("front", 200, 200),))
    stored([made_up(0, 200, spec)], spec)
    assert call("inspect-dataset", "src=a", "read.frames=false", "out=a.html").status == 0
    tracemalloc.start()
    assert call("inspect-dataset", "src=a", "out=a.html").status == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    statistics = 2 * 4 * EXACT_NUMBERS  # Which is reserved, and hardly touched.
    assert peak - statistics < 200 * 200 * 200 * 3 / 4
    assert [*map(paint_of, next(films("a.html")))] == [*range(200)]


def test_a_page_replaces_only_a_page(call):
    stored(awkward())
    for show in (1, 3):
        assert call("inspect-dataset", "src=a", "out=a.html", f"show={show}").status == 0
    assert [len(film) for film in films("a.html")] == [9, 5, 1]
    Path("report.html").write_text("mine")
    assert "did not write it" in call("inspect-dataset", "src=a", "out=.").refusal


@pytest.mark.parametrize("skip", ["true", "false"])
def test_missing_videos_are_told_and_their_episodes_count(call, skip):
    stored([made_up(0), replace(made_up(1), frames={}, frame_steps=np.empty(0, int))])
    outcome = call("inspect-dataset", "src=a", "out=a.html", f"read.skip_bad={skip}")
    assert outcome.summary["episodes"] == 2
    assert "Videos are missing in 1 episode" in outcome.err
    assert len([*films("a.html")]) == Path("a.html").read_text().count("The video is missing") == 1


def test_a_bad_episode_is_an_error_unless_it_is_skipped(call):
    store = stored(map(made_up, range(2)))
    store.files[1].write_bytes(store.files[1].read_bytes()[:-9])
    refusal = call("inspect-dataset", "src=a").refusal
    assert "000001.safetensors" in refusal
    assert "read.skip_bad=true" in refusal
    found = call("inspect-dataset", "src=a", "read.skip_bad=true", "json=true").summary
    assert (found["episodes"], len(found["skipped"])) == (1, 1)
    store.files[0].write_bytes(b"")
    assert "No episode" in call("inspect-dataset", "src=a", "read.skip_bad=true").refusal


def test_wrong_statistics_and_a_lost_video_in_a_lerobot_set_are_told(call):
    stored(map(made_up, range(2)))
    assert call("export-dataset", "src=a", "out=b").status == 0
    assert call("inspect-dataset", "src=b", "json=true").summary["findings"] == []
    stats = json.loads((file := Path("b/meta/stats.json")).read_text())
    stats["action"]["q99"][1] -= 0.1
    file.write_text(json.dumps(stats))
    for video in Path("b/videos").rglob("*.mp4"):
        video.unlink()
    found = call("inspect-dataset", "src=b", "json=true").summary
    (wrong,) = found["wrong_metadata"]
    assert "q99 of the action is wrong in 1 of 2 dimensions: for grip" in wrong
    assert (found["frames"], len(found["missing_frames"])) == (10, 2)


def test_a_public_set_with_few_of_its_episodes_is_found_out(call, outside):
    words = ("inspect-dataset", f"src={outside / 'lerobot_v21_g1_partial'}", "read.frames=false")
    found = call(*words, "json=true").summary
    assert (found["episodes"], found["frames"], found["fps"]) == (2, 498, 30)
    assert "Its metadata claims 35,965 frames, and 498 were read." in found["wrong_metadata"]
    assert call(*words, "only.episodes=30").summary["frames"] == 277
