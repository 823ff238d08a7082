import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from kapso.models.usage import Usage
from kapso.report.data import report_data
from kapso.report.page import page
from tests.support.projects import PROJECT, value
from tests.support.reports import (
    BROKEN,
    MARKUP,
    MIXED,
    hostile_campaign,
    paused_campaign,
    served,
    transcribe,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium"),
]
expect.set_options(timeout=20_000)


@pytest.fixture
def tab():
    """It fails the test on a script error, a refusal by the policy, or a request to elsewhere."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, faults = browser.new_page(viewport={"width": 1280, "height": 900}), []
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("console", lambda line: "net::" in line.text or faults.append(line.text))
        own = ("file:", "data:", "http://127.0.0.1:")
        tab.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        yield tab
        assert faults == []


@pytest.fixture
def show(scenario, tab):
    def show(campaign):
        """`campaign` gets its own thread, since Playwright holds this one's event loop."""
        with ThreadPoolExecutor() as pool:
            data = pool.submit(campaign).result()
        file = scenario.folder / "report.html"
        file.write_text(page(data if isinstance(data, dict) else report_data(scenario.out)))
        tab.goto(file.as_uri())

    return show


def test_a_reader_can_go_from_the_verdict_to_each_experiment(scenario, tab, show):
    show(lambda: scenario.evolve(MIXED))

    expect(tab.get_by_role("heading", level=1)).to_contain_text("Score is 10.0")
    expect(tab.locator("#panel .line.good mark")).to_have_text("10")
    expect(tab.get_by_role("button", name="Dollars")).to_be_disabled()
    expect(tab.locator("#rejected .entry").first).to_contain_text("evaluate.py belongs to")

    tab.locator("#rejected").get_by_role("button", name="#2").click()
    tab.get_by_role("tab", name="Diagnostics").click()
    expect(tab.get_by_role("tabpanel")).to_contain_text("ZeroDivisionError")

    tab.locator("#gains button").first.click()
    tab.locator("#chart").scroll_into_view_if_needed()
    ring = tab.locator("#chart .ring").bounding_box()
    tab.locator("#gains button").last.click()
    expect(tab.locator("#about h3")).to_have_text("step 1")
    tab.locator("#chart").scroll_into_view_if_needed()
    chart = tab.locator("#chart").bounding_box()
    spot = (ring["x"] + ring["width"] / 2, chart["y"] + 40)
    tab.mouse.move(*spot)
    expect(tab.locator("#tip")).to_contain_text("step 4")
    tab.mouse.click(*spot)
    expect(tab.locator("#about h3")).to_have_text("step 4")


def test_the_keyboard_reaches_everything(scenario, tab, show):
    show(lambda: scenario.evolve(MIXED))
    chosen = tab.get_by_role("option", selected=True)

    for key, idea in [("j", "step 5"), ("p", "step 4"), ("k", "step 3"), ("b", "step 4")]:
        tab.keyboard.press(key)
        expect(chosen).to_contain_text(idea)
    tab.keyboard.press("/")
    tab.keyboard.type("zerodiv")
    expect(tab.get_by_role("option")).to_have_count(1)
    for key in ("Enter", "Tab", "Tab", "ArrowRight"):
        tab.keyboard.press(key)
    expect(tab.get_by_role("tab", name="Diagnostics", selected=True)).to_be_focused()

    tab.reload()
    expect(chosen).to_contain_text("step 2")


def test_hostile_text_stays_text(scenario, tab, show):
    show(lambda: hostile_campaign(scenario))

    for place in (".goal", "#about h3", "#list", "#gains"):
        expect(tab.locator(place)).to_contain_text(MARKUP)
    for name in ("Diff", "Diagnostics", "Transcript"):
        tab.get_by_role("tab", name=name).click()
        expect(tab.get_by_role("tabpanel")).to_contain_text(MARKUP)
        assert tab.locator("#planted, img").count() == 0
    assert tab.title().endswith("Kapso")


def test_it_fits_a_phone_and_has_both_themes(scenario, tab, show):
    async def paid(task):
        task.meter.record(Usage(model_calls=1, cost_usd=0.25))
        return {"solution.py": f"VALUE = {10**task.id}  # {'long' * 200}\n"}

    tab.set_viewport_size({"width": 340, "height": 700})
    tab.emulate_media(color_scheme="dark")
    show(lambda: scenario.evolve([paid] * 3, goal="Maximize the score " + "x" * 300))
    background = "getComputedStyle(document.body).backgroundColor"

    assert tab.evaluate("document.documentElement.scrollWidth") == 340
    expect(tab.locator("#better")).to_contain_text("log scale")
    tab.get_by_role("button", name="Dollars").click()
    expect(tab.locator("#chart")).to_contain_text("$0.50")
    assert tab.evaluate(background) == "rgb(13, 15, 18)"
    tab.get_by_role("button", name="light and dark").click()
    assert tab.evaluate(background) == "rgb(247, 247, 245)"


@pytest.mark.parametrize(
    ("start", "steps", "title"),
    [
        (value(0), [value(0.0)], "No improvement"),
        (BROKEN, [{"solution.py": "no"}], "No improvement"),
        (BROKEN, [value(3)], "From no score to score 3"),
        (value(-5), [value(-1e300), value(-2)], "Score is 3 higher"),
        (value(1e-9), [value(1.5e-9)], "Score is 50.0% higher"),
        (value(10**15), [value(10**15 + 2000)], "higher"),
    ],
)
def test_odd_scores_are_drawn(scenario, tab, show, start, steps, title):
    goal = "Fix the code. " * (start == BROKEN) + "Maximize the score"
    show(lambda: scenario.evolve(steps, PROJECT | start, goal))
    expect(tab.get_by_role("heading", level=1)).to_contain_text(title)
    text = tab.locator("main").inner_html()
    assert [word for word in ("NaN", "undefined", "null", "Infinity") if word in text] == []


def test_a_worse_score_that_won_by_keeping_a_constraint_says_so(scenario, tab, show):
    evaluator = "import solution\nprint('score:', solution.VALUE)\nprint('size:', solution.VALUE)\n"
    files = value(120) | {"evaluate.py": evaluator}
    show(lambda: scenario.evolve([value(90)], files, "Maximize the score, keeping size under 100"))
    expect(tab.locator("#verdict")).to_contain_text("25.0% lower")
    expect(tab.locator("#verdict")).to_contain_text("Now keeps the constraints")


def test_a_campaign_that_has_only_started_is_drawn(scenario, tab, show):
    def first_story():
        seen = []
        scenario.evolve([value(2)], on_status=lambda _: seen.append(report_data(scenario.out)))
        return seen[0]

    show(first_story)
    expect(tab.locator("#figures")).to_contain_text("The baseline is not measured yet")


def test_only_the_rows_in_sight_are_built(scenario, tab, show):
    def many():
        scenario.evolve([value(2)])
        data = report_data(scenario.out)
        loser = data["experiments"][1] | {"parent": 1, "lane": 1}
        data["experiments"] += [loser | {"id": id_} for id_ in range(2, 5001)]
        data["details"]["5000"] = data["details"]["1"]
        return data

    show(many)
    tab.get_by_role("listbox").press("End")
    expect(tab.get_by_role("option", selected=True)).to_contain_text("5000")
    assert tab.locator("body *").count() < 1000


def test_the_live_page_follows_the_campaign_and_keeps_the_readers_place(scenario, tab):
    with paused_campaign(scenario), served(scenario.out) as (url, server):
        tab.goto(url)
        expect(tab.locator("#verdict")).to_contain_text("Not confirmed yet")
        expect(tab.locator("#figures")).to_contain_text("Unknown")
        expect(tab.get_by_role("option").last).to_contain_text("running")
        tab.get_by_role("option").last.click()
        transcribe(scenario.out, 3, "thinking")
        tab.get_by_role("tab", name="Transcript").click()
        expect(tab.get_by_role("tabpanel")).to_contain_text("thinking")
        transcribe(scenario.out, 3, "some more")
        expect(tab.get_by_role("tabpanel")).to_contain_text("some more")
        tab.evaluate("scrollTo(0, 800)")
        place = tab.locator("#list").bounding_box()["y"]

        (scenario.repo / "go").touch()

        expect(tab.locator("#state")).to_have_text("Finished")
        expect(tab.get_by_role("heading", level=1)).to_contain_text("Score is 5.0")
        expect(tab.get_by_role("tabpanel")).to_contain_text("some more")
        expect(tab.get_by_role("tab", name="Transcript")).to_be_focused()
        assert tab.locator("#list").bounding_box()["y"] == pytest.approx(place, abs=2)
        server.terminate()
        expect(tab.locator("#state")).to_have_text("Disconnected")


def test_closing_runs_on_a_machine_that_drifted_do_not_contradict_the_chart(scenario, tab, show):
    def drifted():
        scenario.evolve([value(2)])
        data = report_data(scenario.out) | {"noise": "noisy"}
        data["verdict"] |= {"baseline_score": 7, "final_score": 14}
        return data

    show(drifted)
    expect(tab.locator("#chart text.label")).to_have_text(["2", "1"])
