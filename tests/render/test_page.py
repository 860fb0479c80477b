"""The page for a ticket, in Chromium."""

import base64
import os
from xml.etree import ElementTree

import pytest
from selenium import webdriver

from auditor.audit.full_report import full_report
from auditor.audit.pipeline import audit
from auditor.render import page
from tests.rig import models
from tests.support import fixture, need, run

OVERFLOWING_LABELS = """
return [...document.querySelectorAll('svg.topology g')].filter(group => {
  const box = group.querySelector('rect').getBoundingClientRect();
  return [...group.querySelectorAll('rect ~ text')].some(text => text.getBoundingClientRect().right >
  box.right); }).length"""


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking "
        "disable-component-update disable-sync"
    )
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(need("chromedriver"))) as driver:
        driver.set_window_size(800, 1000)
        yield driver


def show(browser, rig, folder):
    done = audit(rig.record({1: None}))
    (folder / "page.html").write_text(page.html(full_report(done.case, done.report)), encoding="utf-8")
    browser.get((folder / "page.html").as_uri())
    return browser.find_element("tag name", "body").text


@pytest.mark.parametrize(
    ("build", "gpus"), [(lambda folder: models.workstation(folder, 1), 1), (models.hgx, 8), (models.dgx2, 16)]
)
def test_the_page_holds_what_a_vendor_asks_for(browser, tmp_path, build, gpus):
    rig = build(tmp_path / "rig")
    rig.gpus[0].width, rig.privileged = 4, False
    text = show(browser, rig, tmp_path)
    for words in (
        "CRITICAL",
        "current_link_width = 4",
        "CHASSIS0042",
        "96.00.74.00.01",
        "570.124.06",
        "16500000",
        "Run as root",
    ):
        assert words in text
    drawn, bad, lines = (
        browser.find_elements("css selector", s)
        for s in ("svg .gpu", "svg .bad", "figure:first-child polyline")
    )
    assert len(drawn) == len(lines) == gpus and len(bad) == 1 and "GPU 0" in bad[0].text
    assert browser.execute_script(OVERFLOWING_LABELS) == 0
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert 1 <= base64.b64decode(browser.print_page()).count(b"/Type /Page\n") <= 5


def test_device_names_stay_text(browser, workstation, tmp_path):
    name = "</title></svg><img src=x><script>document.title=1</script>"
    workstation.gpus[0].nvml["name"] = workstation.name = name
    assert name in show(browser, workstation, tmp_path)
    assert browser.find_elements("css selector", "img, script") == []


def test_the_drawing_alone_is_svg_with_the_bad_hops_marked():
    drawing = ElementTree.fromstring(run("topo", "--from", fixture("hgx-faulty"), "--format", "svg").stdout)
    assert [group.get("class") for group in drawing if "bad" in group.get("class", "")] == [
        "switch bad",
        "drive bad",
    ]
