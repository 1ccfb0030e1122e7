"""The review page, in a browser: playing, correcting, reloading and exporting."""

import json
from dataclasses import replace

import numpy as np
import pytest
import srt
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from fairseq_ensemble.data.playback import as_mp3
from fairseq_ensemble.engine.results import Alternative, Result, Segment, Word
from fairseq_ensemble.options import SubtitleOptions
from fairseq_ensemble.recordings.formats import FORMATS, Transcript
from fairseq_ensemble.recordings.review import paragraph_starts

from browser import open_browser

MARKUP = "</script><img/src=x/onerror=alert(1)>"
TEXT = f"Take the paint away. Then I have {MARKUP} too."
ALTERNATIVES = {2: (Alternative("pain", 0.4, ("<b>granite",)), Alternative("", 0.1)), 5: (Alternative("I do", 0.3),)}
WORDS = tuple(
    Word(
        text,
        0.5 if index in (2, 7) else 0.99,
        1,
        start := index / 2 + 4 * (index > 3),
        start + 0.4,
        alternatives=ALTERNATIVES.get(index, ()),
    )
    for index, text in enumerate(TEXT.split())
)
SEGMENTS = (Segment(0, 2, "Take the paint away.", 0, WORDS[:4]), Segment(6, 9, TEXT.partition(". ")[2], 0, WORDS[4:]))
RESULT = Result(TEXT, 0, WORDS, segments=SEGMENTS, unheard=((3, 5),), playback=as_mp3([np.zeros(160_000)], 16_000))


def written(form, result=RESULT):
    return FORMATS[form].write(Transcript(result, "talk.wav", "<i>talk", SubtitleOptions()))


@pytest.fixture(scope="module")
def chromium():
    with open_browser() as opened:
        yield opened


@pytest.fixture(params=[1200, 360], ids=["desktop", "phone"])
def browser(request, chromium, tmp_path):
    (tmp_path / "talk.html").write_text(written("html"))
    size = {"width": request.param, "height": 700, "deviceScaleFactor": 1, "mobile": request.param < 600}
    chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    chromium.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path / "saved")}
    )
    chromium.get((tmp_path / "talk.html").as_uri())
    yield chromium
    assert chromium.execute_script("localStorage.clear(); return document.documentElement.scrollWidth") <= request.param
    assert not chromium.get_log("browser")


def texts(browser, selector):
    return [found.text for found in browser.find_elements(By.CSS_SELECTOR, selector)]


def click(browser, tag, text):
    browser.find_element(By.XPATH, f"//{tag}[.='{text}']").click()


def exported(browser, folder, button, suffix):
    click(browser, "button", button)
    (path,) = WebDriverWait(browser, 20, 0.05).until(lambda _: list(folder.glob(f"saved/*talk.{suffix}")))
    return path.read_text()


def test_it_marks_doubts_and_plays_from_a_word(browser, tmp_path):
    assert texts(browser, ".doubt") == ["paint", "[speech without words]", "I", MARKUP]
    assert texts(browser, "h1") == ["<i>talk"] and len(texts(browser, "main p")) == 2 and not texts(browser, "img")
    click(browser, "span", "have")
    audio = browser.find_element(By.TAG_NAME, "audio")
    WebDriverWait(browser, 20, 0.05).until(lambda _: audio.get_property("currentTime") > WORDS[6].start)
    assert browser.execute_script("return arguments[0].played.start(0)", audio) == pytest.approx(
        WORDS[6].start, abs=0.1
    )
    assert exported(browser, tmp_path, "SRT", "srt") == written("srt")
    assert json.loads(exported(browser, tmp_path, "JSON", "json")) == json.loads(written("json"))


def test_corrections_by_keyboard_survive_a_reload_and_are_exported(browser, tmp_path):
    ActionChains(browser).send_keys("n").perform()
    assert texts(browser, "#alternatives small") == ["40% · <b>granite", "10%"]
    ActionChains(browser).send_keys(
        "1", Keys.ENTER, "Of course.", Keys.ENTER, "k", Keys.ENTER, "none", Keys.ENTER
    ).perform()
    browser.refresh()
    assert texts(browser, "#progress") == ["4 of 4 doubts checked"]
    assert texts(browser, ".changed") == ["pain", "Of course.", "none"]
    sentences = ["Take the pain away.", "Of course.", "Then I have none too."]
    assert exported(browser, tmp_path, "Text", "txt") == "{} {}\n\n{}\n".format(*sentences)
    cues = list(srt.parse(exported(browser, tmp_path, "SRT", "srt")))
    assert [cue.content for cue in cues] == sentences and [cue.start.seconds for cue in cues] == [0, 3, 6]
    record = json.loads(exported(browser, tmp_path, "JSON", "json"))
    assert record["text"].split() == [word["text"] for word in record["words"]] == " ".join(sentences).split()
    assert record["unheard"] == [] and " ".join(part["text"] for part in record["segments"]) == record["text"]


def test_corrections_by_touch(browser):
    click(browser, "span", "paint")
    click(browser, "bdi", "(nothing)")
    click(browser, "span", "Take")
    browser.find_element(By.ID, "correction").send_keys("n")
    click(browser, "span", "paint")
    assert texts(browser, ".changed") == ["Taken", "paint"] and texts(browser, ".deleted") == ["paint"]
    click(browser, "bdi", "paint")
    assert texts(browser, ".changed") == ["Taken"]


def test_paragraphs_start_at_pauses_and_channels():
    assert list(paragraph_starts(WORDS)) == [0, 4]
    call = [replace(word, channel=2 if index == 1 else 1) for index, word in enumerate(WORDS)]
    assert list(paragraph_starts(call)) == [0, 1, 2, 4]
    assert list(paragraph_starts([Word("on", 1, 1, 0, 0)] * 450)) == [0, 200, 400]


def test_an_alternative_for_several_words_replaces_them_all_and_can_be_taken_back(browser, tmp_path):
    first = replace(WORDS[1], phrase_alternatives=(Alternative("Tylenol", 0.3, words=2),))
    words = (WORDS[0], first, replace(WORDS[2], alternatives=()), *WORDS[3:])
    (tmp_path / "talk.html").write_text(written("html", replace(RESULT, words=words)))
    browser.refresh()
    click(browser, "span", "paint")
    assert texts(browser, "#alternatives small") == ["for \u201cthe paint\u201d · 30%"]
    click(browser, "bdi", "Tylenol")
    assert exported(browser, tmp_path, "Text", "txt").startswith("Take Tylenol away.")
    click(browser, "span", "Tylenol")
    click(browser, "bdi", "the paint")
    assert not texts(browser, ".changed")
