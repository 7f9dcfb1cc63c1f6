"""The console in Chromium, in front of the real nodes."""

import http.client
import json
import os
import re
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from algos.off_policy.replay import ReplayBuffer
from real.nodes import TOKEN
from real.robot_setup import RobotSetup
from real.ros2.link import RosLink
from scripts.arguments import overridden
from tests.commands import metrics, start
from tests.real.robots import free_port, patient, robot, untrained
from vla.data.episode import Source
from vla.data.store import EpisodeStore

PORT, SECRET, DOMAIN = free_port(), "sesame", 74
LINK = f"http://127.0.0.1:{PORT}/#{SECRET}"
RIG = (f"console.port={PORT}", f"domain={DOMAIN}", *patient("sim"))
"""All else is as a new user has it. The sensors may be older, for a machine that is busy."""
WORDS = "<img src=x onerror=alert(1)> & **lift**"
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser(chromium):
    os.environ[TOKEN] = SECRET
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


@pytest.fixture(scope="module")
def nodes(browser, launch):
    """With no job. The tests that use them come last, since a job starts its own."""
    launch("teleop", robot="sim", args=" ".join(overridden(RIG)))
    until_listening()
    return launch.nodes


class Person:
    """A script that reads the page, and takes a moment over each press."""

    def __init__(self, page):
        self.page = page

    def sees(self, where, words):
        expect(self.page.locator(where)).to_contain_text(words)

    def presses(self, name, after=0.5):
        self.page.wait_for_timeout(1000 * after)
        self.page.get_by_role("button", name=re.compile(f"^{name}")).click()

    def takes_over(self):
        self.sees("#next", "Press Take over")
        self.presses("Take over")
        self.sees("#next", "Recording")

    def awaits_rollout(self, number):
        self.sees("#clock", f"Episode {number}:")
        self.sees("#control", "The policy has control")


@contextmanager
def running(page, *words):
    """The job, with its page open. It must end well, and the page must say so."""
    with start(*words, *RIG) as job:
        try:
            until_listening()
            page.goto(LINK)
            yield Person(page)
            assert job.wait(60) == 0
        finally:
            job.kill()
            print(log := job.communicate()[1])
    assert "Traceback" not in log
    expect(page.locator("body")).to_have_class("ended lost")
    expect(page.locator("#banner")).to_have_attribute("data-mood", "done")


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


def test_a_person_records_labels_corrects_stops_reloads_and_finishes(browser, page, tmp_path):
    out = tmp_path / "shown"
    with running(page, "collect", "robot=sim", "episodes=2", f"out={out}") as one:
        one.sees("#clock", "Time limit: 60 s")
        one.sees("#next", "and press Arm")
        one.sees("#legend", "A left")
        expect(page.locator("#legend")).not_to_contain_text("roll")
        one.presses("Success")
        one.sees("#notice", "applies to nothing")
        one.presses("Arm")
        one.takes_over()
        page.keyboard.press("a", delay=700)
        page.reload()
        one.sees("#next", "Recording")
        with browser.new_page() as other:
            other.goto(LINK)
            expect(other.locator("#elsewhere")).to_be_visible()
            other.keyboard.press("w", delay=700)
        one.presses("Failure", after=3)
        one.sees("#last", "episode 1, failure")
        one.sees("#next", "Press Take over")
        one.presses("Success", after=2)
        one.sees("#notice", "Episode 1 is now a success")
        one.takes_over()
        one.presses("Discard")
        one.sees("#last", "episode 2, discarded")
        one.sees("#run", "1 of 2 kept")
        one.takes_over()
        page.keyboard.press("Escape")
        one.sees("#control", "Stopped")
        one.sees("#next", "Label episode 3")
        assert EpisodeStore(out)[1].success is None
        one.presses("Success", after=3)
        one.sees("#next", "press Finish")
        one.presses("Episode 3: failure")
        one.sees("#last", "episode 3, failure")
        one.presses("Finish")
    one.sees("#result", "50.0% of 2 episodes")
    one.sees("#result", str(out))
    driven, stopped = store = EpisodeStore(out)
    assert (store.numbers, driven.success, stopped.success) == ([0, 2], True, False)
    assert (len(driven) > 40, driven.rewards.sum(), stopped.rewards.sum()) == (True, 1, 0)
    moved = driven.states[-1, :3] - driven.states[0, :3]
    assert moved[1] > 0.03 > 0.01 > np.abs(moved[::2]).max()


def test_a_person_intervenes_in_training_and_corrects_what_is_learned(env, page, tmp_path):
    run, base = tmp_path / "run", untrained(env, tmp_path)
    words = ("train-real", "robot=sim", f"checkpoint={base}", f"out={run}", "algo.episodes=2")
    with running(page, *words, "evaluation.episodes=1", "validation.episodes=0") as one:
        one.sees("#warning", "fails the episode")
        one.presses("Arm")
        one.awaits_rollout(1)
        page.reload()
        one.awaits_rollout(1)
        page.keyboard.press("w", delay=400)
        one.sees("#last", "episode 1, failure (there was an intervention)")
        one.presses("Finish")
        one.sees("#run", "practice")
        one.awaits_rollout(1)
        one.presses("Take over", after=1)
        one.sees("#control", "You have control")
        page.keyboard.press("d", delay=700)
        one.presses("Failure")
        one.awaits_rollout(2)
        one.presses("Success", after=2)
        one.sees("#next", "press Finish")
        one.presses("Episode 1: success")
        one.sees("#notice", "Episode 1 is now a success.")
        share = page.locator("#taken-rate").inner_text()
        one.presses("Finish")
        one.sees("#run", "evaluation")
        one.awaits_rollout(1)
        one.presses("Success", after=1.5)
        one.presses("Finish")
    one.sees("#result", "after RL, success in 100.0%")
    helped, alone = EpisodeStore(run / "practice")
    assert (helped.success, alone.success) == (True, True)
    assert [(own.sources == Source.OPERATOR).any() for own in (helped, alone)] == [True, False]
    assert ReplayBuffer(run / "replay").episode(0)["reward"].sum() == 1
    assert f"{metrics(run)[-1]['taken_over']:.1%}" == share
    assert json.loads((run / "summary.json").read_text())["before"]["success"] == 0


def test_it_listens_on_loopback_and_needs_its_token_and_its_own_origin(page, nodes):
    process = psutil.Process(nodes.processes["console"].pid)
    assert {own.laddr.ip for own in process.net_connections("inet")} == {"127.0.0.1"}
    known = {"Authorization": f"Bearer {SECRET}"}
    assert request("GET", "/state", **known) == 200
    assert request("GET", "/state") == request("GET", "/camera/front") == 401
    assert request("POST", "/arm", Authorization="Bearer guess") == 401
    assert request("POST", "/arm", Origin="http://example.com", **known) == 403
    assert request("GET", "/state", Host=f"example.com:{PORT}", **known) == 403
    assert request("POST", "/keys", '{"stick": [9, 0, 0, 0, 0, 0], "down": []}', **known) == 400
    assert request("POST", "/correct", '{"number": "1", "label": "best"}', **known) == 400
    page.goto(f"http://127.0.0.1:{PORT}/#guess")
    expect(page.get_by_role("status")).to_contain_text("Open the link that the command printed")


def test_it_shows_where_to_put_the_objects(page, nodes):
    page.goto(LINK)
    link = RosLink(RobotSetup(robot=robot("sim"), domain=DOMAIN), [])
    outlines = {"front": [(0.25, 0.5), (0.5, 0.5), (0.5, 0.75)]}
    link.publish_run_status(
        {"places": [{"name": WORDS, "x": 0.41, "y": -0.12, "outlines": outlines}]}
    )
    expect(page.locator("#places td")).to_have_text(
        [f"Put {WORDS}", "41 cm ahead of the base", "12 cm to its right"]
    )
    outline, image = (
        page.locator("figure polygon").element_handle(),
        page.get_by_alt_text("front"),
    )
    expect(image).to_have_js_property("naturalWidth", 64)
    for _ in range(3):  # It is not drawn anew with each state.
        page.wait_for_event("response", lambda reply: reply.url.endswith("/state"))
    mark, frame = outline.bounding_box(), image.bounding_box()
    assert (mark["y"] - frame["y"]) / frame["height"] == pytest.approx(0.5, abs=0.02)
    link.close()


def test_the_first_run_checks_questions_are_answered_on_the_page(page, nodes):
    asked = {"question": "How high?", "choices": []}

    def with_question(route):
        state = route.fetch().json()
        route.fulfill(json=state | {"status": (state["status"] or {}) | asked})

    sent = []
    page.on("request", lambda own: sent.append((own.url.rpartition("/")[2], own.post_data)))
    page.route("**/state", with_question)
    page.goto(LINK)
    page.get_by_label("Centimetres").click()
    page.keyboard.type("12.3\n")
    expect(page.get_by_role("alert")).to_have_text("Nothing is being asked.")
    asked["choices"] = ["holds", "slips"]
    with page.expect_response("**/answer"):
        page.get_by_role("button", name="slips").click()
    page.unroute_all(behavior="ignoreErrors")
    said = [json.loads(body) for path, body in sent if body and path != "keys"]
    assert said == [{"text": "12.3"}, {"text": "slips"}]


def test_words_stay_text_and_a_dead_node_shows(page, nodes):
    page.goto(LINK)
    link = RosLink(RobotSetup(robot=robot("sim"), domain=DOMAIN), [])
    link.publish_run_status(
        {"phase": "practice", "episode": 2, "instruction": WORDS, "progress": 0.4}
    )
    expect(page.locator("#instruction")).to_have_text(WORDS)
    expect(page.get_by_role("progressbar")).to_have_js_property("value", 0.4)
    link.close()
    (safety := psutil.Process(nodes.processes["safety"].pid)).suspend()
    expect(page.get_by_role("status")).to_contain_text("The safety node is silent")
    safety.resume()
