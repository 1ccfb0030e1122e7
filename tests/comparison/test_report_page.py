"""The report's page, in a browser."""

import numpy as np
import pytest
import soundfile
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from fairseq_ensemble.comparison import differences
from fairseq_ensemble.transcripts import compare_files

from browser import open_browser
from helpers import write_table

WORDS = [f"w{number}" for number in range(600)]  # one every 0.1 s


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened
        assert not opened.get_log("browser")


@pytest.fixture(scope="module")
def long_form(tmp_path_factory):
    """Two talks, of which one fits inside the page. `<b>one` mishears every fortieth word, and `skipper` skips."""
    folder = tmp_path_factory.mktemp("long form")
    (folder / "audio").mkdir()
    for talk in ("t1", "t #2"):
        soundfile.write(folder / "audio" / f"{talk}.wav", np.zeros(60 * 8000), 8000)

    def table(name, words):
        return write_table(folder / name, ("id", "text"), *((talk, " ".join(words)) for talk in ("t1", "t #2")))

    files = [table("one", ["<i>x" if index % 40 == 20 else word for index, word in enumerate(WORDS)])]
    files += [table("skipper", WORDS[:305] + WORDS[310:]), folder / "timed"]
    files[2].mkdir()
    for talk in ("t1", "t #2"):
        cues = (
            f"00:{index / 10:06.3f} --> 00:{index / 10 + 0.1:06.3f}\n{word}\n\n"
            for index, word in enumerate([*WORDS[:-1], "y z"])
        )
        (files[2] / f"{talk}.vtt").write_text("WEBVTT\n\n" + "".join(cues))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(differences, "_MAX_SECONDS", 70)
        compare_files(table("ref", WORDS), files, folder / "report", names=["one=<b>one"], audio=folder / "audio")
    return folder / "report/report.html"


def all_of(browser, selector):
    return browser.find_elements(By.CSS_SELECTOR, selector)


def texts(browser, selector):
    return [found.text for found in all_of(browser, selector) if found.is_displayed()]


def choose(browser, *names):
    for box in all_of(browser, "fieldset :checked"):
        box.click()
    for name in names:
        next(label for label in all_of(browser, "fieldset label") if label.text == name).click()


def test_any_systems_can_be_stepped_through(browser, long_form):
    browser.get(long_form.as_uri())
    choose(browser, "<b>one", "skipper")
    assert texts(browser, ".status") == ["Showing 1 to 10 of 32 passages where <b>one and skipper differ."]
    assert texts(browser, ".passage:first-child tr") == [
        f"{name} w15 w16 w17 w18 w19 {word} w21 w22 w23 w24 w25"
        for name, word in (("Reference", "w20"), ("<b>one", "<i>x"), ("skipper", "w20"))
    ]
    for _ in range(3):
        all_of(browser, ".next")[0].click()
    assert len(all_of(browser, ".passage")) == 2 and not all_of(browser, ".next")[0].is_enabled()
    Select(all_of(browser, ".order")[0]).select_by_visible_text("First where skipper does worst against <b>one")
    assert texts(browser, ".passage:first-child del") == WORDS[305:310]
    choose(browser, "timed")
    assert "2 passages where timed differs from the reference" in texts(browser, ".status")[0]
    assert sorted(texts(browser, ".passage:first-child :is(mark, ins)")) == ["y", "z"]


def test_one_passage_plays_at_a_time_from_the_page_or_from_its_file(browser, long_form):
    browser.get(long_form.as_uri())
    choose(browser, "skipper")
    (audio,), sources = all_of(browser, "audio"), []
    first_played = "const { played } = arguments[0]; return played.length && [played.start(0)]"
    for button in (buttons := all_of(browser, ".passage button")):
        button.click()
        (seconds,) = WebDriverWait(browser, 20, 0.02).until(lambda _: browser.execute_script(first_played, audio))
        assert 29 < seconds < 32.5
        assert [other for other in buttons if other != button and other.text == "Stop"] == []
        sources.append(audio.get_property("src")[:5])
    assert sorted(sources) == ["data:", "file:"]
    WebDriverWait(browser, 20).until(lambda _: buttons[-1].text == "Play")


def test_tables_sort_and_filter_and_lose_nothing_on_a_phone_or_on_paper(browser, long_form):
    browser.get(long_form.as_uri())
    table = all_of(browser, "table.sortable")[0]
    for first in ("ROVER", "<b>one"):
        table.find_element(By.XPATH, ".//button[.='WER']").click()
        assert texts(table, "td:first-child")[0] == first
    all_of(browser, "input")[0].send_keys("<B>")
    assert texts(table, "td:first-child") == ["<b>one"]

    phone = {"width": 380, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 380
    assert browser.execute_script(
        "return (arguments[0].parentElement.scrollLeft = 999) && arguments[0].parentElement.scrollLeft", table
    )
    assert all_of(table, "td:first-child")[0].rect["x"] >= 0

    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone | {"width": 700, "mobile": False})
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    assert len(texts(table, "td:first-child")) == 7
    assert browser.execute_script(
        "return [...document.querySelectorAll('html, .scrolling, pre')].every(e => e.scrollWidth <= e.clientWidth + 1)"
    )
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_translations_are_shown_as_written_with_their_source(browser, tmp_path, monkeypatch):
    lines = {
        "src": "Die Katze saß.",
        "A": "The cat sat.",
        "B": "A cat sat.",
        "x": "The Cat sat!",
        "y": "The <dog> sat!",
    }
    source, *truths, first, second = (write_table(tmp_path / name, *[(text,)] * 9) for name, text in lines.items())
    monkeypatch.setattr(differences, "_MAX_ROWS", 7)
    compare_files(truths, [first, second], tmp_path / "report", metric="chrf", normalizer="basic", sources=source)
    browser.get((tmp_path / "report/report.html").as_uri())
    choose(browser, "x", "y")
    assert texts(browser, ".passage:first-child td:not(.score)") == list(lines.values())
    assert texts(browser, ".passage:first-child mark") == ["Cat", "<", "dog", ">"]
    assert "This is a sample: 7 of 9 utterances" in texts(browser, ".viewer .aside")[0]
    all_of(browser, ".viewer [type=search]")[0].send_keys("horse")
    assert texts(browser, ".status") == ['There is no sentence where x and y differ, with "horse".']
