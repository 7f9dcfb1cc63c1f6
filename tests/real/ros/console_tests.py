"""The console in Chromium, in front of the real nodes."""

import http.client
import os
import re
import time

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from real.nodes import TOKEN
from real.rig import Rig
from real.ros2.link import RosLink
from scripts.arguments import overridden
from tests.commands import start
from tests.real.rigs import free_port, patient, robot
from vla.data.store import EpisodeStore

PORT, SECRET = free_port(), "sesame"
WORDS = "<img src=x onerror=alert(1)> & **lift**"
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def job(launch):
    os.environ[TOKEN] = SECRET
    words = (
        f"console.port={PORT}",
        "domain=74",
        "task.seconds=120",
        *patient("sim"),
        "teleop.max_age=2",
    )
    return launch("teleop", robot="sim", episodes="2", args=" ".join(overridden(words)))


@pytest.fixture(scope="module")
def page(chromium, job):
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        until_listening()
        yield page


def until_listening():
    for _ in range(600):
        try:
            return request("GET", "/")
        except ConnectionError:
            time.sleep(0.1)
    raise TimeoutError


def request(method, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    connection.request(method, path, body, headers)
    return connection.getresponse().status


def test_it_listens_on_loopback_and_needs_its_token_and_its_own_origin(page, launch):
    process = psutil.Process(launch.nodes.processes["console"].pid)
    assert {own.laddr.ip for own in process.net_connections("inet")} == {"127.0.0.1"}
    known = {"Authorization": f"Bearer {SECRET}"}
    assert request("GET", "/state", **known) == 200
    assert request("GET", "/state") == request("GET", "/camera/front") == 401
    assert request("POST", "/arm", Authorization="Bearer guess") == 401
    assert request("POST", "/arm", Origin="http://example.com", **known) == 403
    assert request("GET", "/state", Host=f"example.com:{PORT}", **known) == 403
    assert request("POST", "/keys", '{"stick": [9, 0, 0, 0, 0, 0], "down": []}', **known) == 400
    page.goto(f"http://127.0.0.1:{PORT}/#guess")
    expect(page.get_by_role("status")).to_contain_text("Open the link that the command printed")


def test_a_person_arms_drives_judges_and_stops(page, job, tmp_path):
    status, doing = page.get_by_role("status"), page.locator("#doing")

    def press(name):
        page.get_by_role("button", name=re.compile(f"^{name}")).click()

    def begin():
        expect(doing).to_have_text("take over to begin")
        press("Take over")
        expect(status).to_contain_text("You have control")
        expect(doing).to_have_text("")

    page.goto(f"http://127.0.0.1:{PORT}/#{SECRET}")
    with start(*job, f"out={tmp_path}/shown") as process:
        try:
            expect(doing).to_contain_text("disarmed")
            expect(status).to_have_text(re.compile(r"Disarmed\s+not armed yet\s*$"))
            expect(page.get_by_alt_text("wrist")).to_have_js_property("naturalWidth", 64)
            expect(page.locator("#sensors .bad")).to_have_count(0)
            press("Arm")
            begin()
            page.keyboard.press("a", delay=700)
            press("Success")
            expect(page.locator("#success")).to_have_attribute("points", "0,0")
            press("Hand back")
            begin()
            press("Discard")
            expect(doing).to_contain_text("the operator has control")
            press("Hand back")
            begin()
            page.keyboard.press("Escape")
            expect(status).to_contain_text("Stopped")
            press("Arm")
            expect(page.get_by_role("alert")).to_contain_text("Release the stop first")
            assert process.wait(60) == 0
        finally:
            process.kill()
    driven, stopped = EpisodeStore(tmp_path / "shown")
    assert (driven.success, stopped.success) == (True, False)
    moved = driven.states[-1, :3] - driven.states[0, :3]
    assert moved[1] > 0.03 > 0.01 > np.abs(moved[::2]).max()


def test_it_shows_where_to_put_the_objects(page):
    page.goto(f"http://127.0.0.1:{PORT}/#{SECRET}")
    link = RosLink(Rig(robot=robot("sim"), domain=74), [])
    outlines = {"front": [(0.25, 0.5), (0.5, 0.5), (0.5, 0.75)]}
    link.tell({"places": [{"name": WORDS, "x": 0.41, "y": -0.12, "outlines": outlines}]})
    expect(page.locator("#places td")).to_have_text(
        [f"Put {WORDS}", "41 cm ahead of the base", "12 cm to its right"]
    )
    outline, picture = (
        page.locator("figure polygon").element_handle(),
        page.get_by_alt_text("front"),
    )
    expect(picture).to_have_js_property("naturalWidth", 64)
    for _ in range(3):  # It is not drawn anew with each state.
        page.wait_for_event("response", lambda reply: reply.url.endswith("/state"))
    mark, frame = outline.bounding_box(), picture.bounding_box()
    assert (mark["y"] - frame["y"]) / frame["height"] == pytest.approx(0.5, abs=0.02)
    link.close()


def test_words_stay_text_and_a_dead_node_shows(page, launch):
    page.goto(f"http://127.0.0.1:{PORT}/#{SECRET}")
    link = RosLink(Rig(robot=robot("sim"), domain=74), [])
    link.tell({"phase": "practice", "episode": 2, "instruction": WORDS, "progress": 0.4})
    expect(page.locator("#instruction")).to_have_text(WORDS)
    expect(page.get_by_role("progressbar")).to_have_js_property("value", 0.4)
    link.close()
    (safety := psutil.Process(launch.nodes.processes["safety"].pid)).suspend()
    expect(page.get_by_role("status")).to_contain_text("The safety node is silent")
    safety.resume()
