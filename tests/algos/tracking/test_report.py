import html
import json
import os
import re
import subprocess
from dataclasses import dataclass

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from algos.evaluation import tally
from algos.reports.charts import ticks
from algos.reports.run_page import write_report
from algos.rollout.video import Video, encode
from algos.tracking.folder import RunFolder

PROBE = """<script>
addEventListener("load", async () => {
  const videos = [...document.querySelectorAll("video")];
  await Promise.all(videos.map(v => v.readyState || v.error || new Promise(done => {
    v.onloadedmetadata = v.onerror = done;
  })));
  document.title = JSON.stringify({
    text: document.body.innerText,
    videos: videos.map(v => [v.videoWidth, v.duration]),
    curves: [...document.querySelectorAll("polyline")].map(line => line.points.length),
    fetched: performance.getEntriesByType("resource").map(r => r.name),
    intruders: document.querySelectorAll("img, b").length,
    spills: document.documentElement.scrollWidth > innerWidth,
  });
});
</script>"""


def browse(chromium, report, folder):
    """What a real browser makes of the page, once it has been moved away from its run."""
    (page := folder / "moved.html").write_text(report.read_text("utf-8") + PROBE, "utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [chromium, *flags, "--virtual-time-budget=20000", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))


@pytest.mark.slow
def test_the_report_stands_alone_in_a_browser(chromium, tiny_run, tmp_path):
    page = browse(chromium, tiny_run / "report.html", tmp_path)
    summary = json.loads((tiny_run / "summary.json").read_text())
    assert not page["fetched"]
    assert not page["spills"]
    assert [width for width, _ in page["videos"]] == [256, 256]
    assert page["curves"][0] == 6
    assert f"After RL\n{summary['after']['success']:.1%}" in page["text"]
    for name in (*summary["after"]["tasks"], *summary["seconds"]):
        assert name in page["text"]


@pytest.mark.slow
def test_users_text_stays_text(chromium, tmp_path):
    @dataclass
    class Config:
        note: str

    words = '"><img src=x><b>bold & é'
    with RunFolder(str(tmp_path / words), "evaluate", Config(words)) as folder:
        films = {"Outcome": [Video("gone.mp4", words, True, 1)]}
        report = write_report(folder, {"Success": tally([words], [True])}, films, {}, {})
    page = browse(chromium, report, tmp_path)
    assert page["intruders"] == 0
    assert page["text"].count(words) == 3


def test_a_video_keeps_its_frames_colours_and_rate(tmp_path):
    colours = [(250, 0, 0), (0, 250, 0), (0, 0, 250)]
    frames = [np.full((31, 33, 3), colour, np.uint8) for colour in colours]
    (file := tmp_path / "film.mp4").write_bytes(encode(frames, 12.5))
    with av.open(file) as container:
        assert container.streams.video[0].average_rate == 12.5
        seen = [frame.to_ndarray(format="rgb24")[9, 9] for frame in container.decode()]
    np.testing.assert_allclose(seen, colours, atol=8)


@given(st.floats(-1e9, 0), st.floats(0, 1e9))
def test_ticks_span_their_range(low, high):
    marks, slack = ticks(low, high), 1e-9 * max(high - low, 1)
    assert 2 <= len(marks) <= 8
    assert marks[0] - slack <= low <= high <= marks[-1] + slack


def test_of_fifty_tasks_the_worst_are_shown_with_their_curves(tmp_path):
    @dataclass
    class Config:
        pass

    names = [f"task-{n:02}" for n in range(50)]
    result = tally(names, [n < 45 for n in range(50)])
    result |= {"groups": {"easy": 0.9}, "group_mean": 0.9, "return": 7.5, "max_reward": 2.0}
    with RunFolder(str(tmp_path / "run"), "evaluate", Config()) as folder:
        for step in range(3):
            folder.log({"stage": "rl", "step": step} | {f"success/{x}": step / 2 for x in names})
        page = write_report(folder, {"Success": result}, {}, {}, {}).read_text()
    shown, folded = page.split("<details><summary>The other 38")
    assert all(name in shown for name in names[45:])
    assert names[44] in folded
    assert page.count('d="M0,21.0 60,11.0 120,1.0"') == 50
    assert "Mean of the groups" in shown
    assert "return 7.5, highest reward 2<" in shown
