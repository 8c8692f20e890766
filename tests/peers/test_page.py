"""The live page and the report in Chromium, and the other outputs in their own readers."""

import csv
import http.server
import json
import os
import shutil
import subprocess
import threading
import urllib.request

import jsonschema
import pytest
from conftest import BINARY, ROOT, Daemon, wakecast
from mcap.reader import make_reader
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

MARKUP = "=1+1 <img src=x onerror=alert(1)> </script><b>&amp;\"µ'"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "install Chromium, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    page = browser.new_page()
    page.errors = []
    page.on("console", lambda message: message.type in ("error", "warning") and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    yield page
    page.close()


@pytest.fixture
def demo(tmp_path):
    demo = Daemon("demo", "--dir", tmp_path)
    # Its events are read all the while, as a terminal would.
    threading.Thread(target=demo.process.stdout.read, daemon=True).start()
    yield demo
    demo.process.kill()
    demo.process.wait()


def picture(page, index):
    return page.locator("#fields figure").nth(index).locator("image").first


def test_the_page_follows_the_demo_and_its_report_tells_the_same(page, demo, tmp_path):
    page.goto(demo.web)
    expect(page.locator("#state")).to_have_text("learning")
    page.fill("[name=name]", MARKUP)
    page.fill("[name=point]", "re=160")
    page.click("text=Start run")
    expect(page.locator("#run")).to_have_text(f"{MARKUP} · re = 160")
    for index in range(3):
        first = picture(page, index).get_attribute("href")
        assert len(first) > 3000
        expect(picture(page, index)).not_to_have_attribute("href", first)
    page.click("#quantities >> text=vorticity")
    expect(page.locator("#fields figure").first).to_contain_text("vorticity (1/s)")

    expect(page.locator("#state")).to_have_text("drift")
    expect(page.locator("#reason")).to_contain_text("ince frame")
    page.click("#forecasts >> text=adapted")
    expect(page.locator("#fields figure").nth(1)).to_contain_text("Adapted forecast")
    expect(page.locator("#tiles")).to_contain_text("% within ±")
    with urllib.request.urlopen(f"{demo.web}/metrics") as answer:
        families = {family.name: family for family in text_string_to_metric_families(answer.read().decode())}
    assert [sample.labels["state"] for sample in families["wakecast_state"].samples if sample.value] == ["drift"]
    assert families["wakecast_rmse"].samples[0].value > 0 and families["wakecast_frames_received"].type == "counter"
    assert families["wakecast_adapted_rmse"].samples[0].value > 0

    page.fill("[name=text]", MARKUP)
    page.click("text=Add note")
    expect(page.locator("#log li", has=page.locator("b:text-is('note')")).locator("span")).to_have_text(MARKUP)
    page.click("#pause")
    expect(page.locator("#state")).to_have_text("paused")
    page.click("#resume")
    expect(page.locator("#state")).to_have_text("drift")
    page.click("text=Learn new baseline")
    expect(page.locator("#state")).to_have_text("learning")
    expect(page.locator("#state")).to_have_text("healthy")
    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_timeout(1200)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("img").count() == 0 and page.errors == []

    demo.process.terminate()
    assert demo.process.wait(60) == 0
    expect(page.locator("#state")).to_have_text("no daemon")
    page.goto("about:blank")
    page.errors.clear()

    report = wakecast("report", demo.recording, "-o", tmp_path / "report.html")
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("td").get_by_text(MARKUP, exact=True)).to_have_count(1)
    expect(page.locator(".log").get_by_text(MARKUP, exact=True)).to_have_count(1)
    assert page.locator("figure > div > svg").count() >= 11 and page.locator("img").count() == 0
    with page.expect_download() as download:
        page.locator("text=Save SVG").first.click()
    assert download.value.path().read_text().startswith("<svg") and page.errors == []
    with open(tmp_path / "report-log.csv", encoding="utf-8") as file:
        assert [row["message"] for row in csv.DictReader(file) if row["kind"] == "note"] == [f"'{MARKUP}"]
    assert report["runs"][-1]["run"] == MARKUP and report["runs"][-1]["alerts"] >= 1


def test_another_site_can_neither_read_the_page_nor_drive_it(page, demo):
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    attempts = """async (url) => {
        const body = JSON.stringify({action: "note", text: "from elsewhere"});
        const read = (request) => request.then((answer) => answer.text(), () => "");
        return Promise.all([
            read(fetch(`${url}/api/view`)),
            read(fetch(`${url}/api/view`, {mode: "no-cors"})),
            read(fetch(`${url}/api/control`, {method: "POST", body, mode: "no-cors"})),
            read(fetch(`${url}/api/control`, {method: "POST", body, headers: {"content-type": "application/json"}})),
        ]);
    }"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        for host in ("127.0.0.1", "localhost"):
            page.goto(f"http://{host}:{other.server_port}")
            assert page.evaluate(attempts, demo.web) == [""] * 4
            page.set_content(f"<iframe src='{demo.web}'></iframe><a href='{demo.web}'>open</a>")
            assert page.frames[1].locator("#state").count() == 0
        other.shutdown()
    page.click("text=open")
    expect(page.locator("#rig")).to_have_text("demo")
    expect(page.locator("#log")).not_to_contain_text("from elsewhere")


def test_with_a_token_the_page_asks_for_it(page, start, endpoint):
    source = "[[source]]\nkind = 'zenoh'\nkey = 'rig/piv'"
    web = "web = { listen = '127.0.0.1:0', token = 'sixteen-letters-or-more' }"
    daemon = start(f"model = '{ROOT}/models/flame.safetensors'\nzenoh.listen = ['{endpoint}']\n{web}\n{source}")
    page.goto(daemon.web)
    page.fill("[name=token]", "sixteen-letters-or-more")
    page.click("button")
    expect(page.locator("#state")).to_have_text("silent")


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


def test_every_recorded_event_fits_its_schema_which_has_all_of_a_scores_keys(tmp_path):
    subprocess.run([BINARY, "demo", "--seconds=3", "--rate=400", "--dir", tmp_path], check=True, capture_output=True)
    kinds = set()
    with open(next(tmp_path.glob("*/runs/*/*.mcap")), "rb") as file:
        for schema, channel, message in make_reader(file).iter_messages():
            if channel.topic.startswith("events/"):
                event, keys = json.loads(message.data), json.loads(schema.data)
                assert schema.encoding == "jsonschema" and set(keys["properties"]) <= set(event)
                assert event["event"] != "score" or set(keys["properties"]) == set(event)
                if event["event"] not in kinds:
                    jsonschema.validate(without_nulls(event), keys)
                kinds.add(event["event"])
    assert kinds >= {"ready", "score", "status", "summary"}
