"""The review page, in a browser: playing, correcting, reloading and exporting."""

import json
import random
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
    chromium.folder = tmp_path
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


def press(browser, *keys, control=""):
    actions = ActionChains(browser, duration=0).send_keys(*keys)
    for key in control:
        actions.key_down(Keys.CONTROL).send_keys(key).key_up(Keys.CONTROL)
    actions.perform()


def shown(browser):
    """The words that are not struck out, as the page draws them."""
    return browser.execute_script(
        "return [...document.querySelectorAll('main span:not(.empty)')].map(span => span.textContent).join(' ')"
    )


def reopen(browser, **changes):
    (browser.folder / "talk.html").write_text(written("html", replace(RESULT, **changes)))
    browser.refresh()


def places_of_controls(browser):
    return browser.execute_script(
        "return [...document.querySelectorAll('footer, footer :is(input, button[id]), .exports button')]"
        ".map(one => one.getBoundingClientRect().toJSON())"
    )


def test_corrections_by_touch(browser):
    click(browser, "span", "paint")
    click(browser, "bdi", "(nothing)")
    click(browser, "span", "Take")
    browser.find_element(By.ID, "correction").send_keys("n")
    click(browser, "span", "paint")
    assert texts(browser, ".changed") == ["Taken", "paint"] and texts(browser, ".deleted") == ["paint"]
    click(browser, "bdi", "paint")
    click(browser, "span", "away.")
    click(browser, "button", "Add after")
    press(browser, "now")
    click(browser, "button", "Done")
    assert texts(browser, ".changed") == ["Taken", "away now."]


def test_controls_never_move_so_repeated_taps_only_keep(browser):
    before = places_of_controls(browser)
    for name in ("next", "next", "keep", "keep", "keep", "keep", "keep"):
        browser.find_element(By.ID, name).click()
        assert places_of_controls(browser) == before
    assert shown(browser) == TEXT and texts(browser, "#progress") == ["4 of 4 doubts checked"]
    assert browser.switch_to.active_element.text in ("Text", "") and texts(browser, ".due button")[0] == "Text"
    assert json.loads(browser.execute_script("return asJson()"))["unheard"] == []


def test_typing_on_a_word_corrects_it_and_is_kept_unfinished(browser):
    click(browser, "span", "away.")
    press(browser, "kneeling")
    click(browser, "span", "paint")
    press(browser, "10")
    browser.refresh()
    assert shown(browser).startswith("Take the 10 kneeling. Then I") and len(texts(browser, ".checked")) == 2
    click(browser, "span", "too.")
    press(browser, "2.5?", Keys.ESCAPE)
    click(browser, "span", "Then")
    press(browser, ",", Keys.ESCAPE)
    assert shown(browser).endswith(f"Then, I have {MARKUP} 2.5?")
    press(browser, control="zzz")
    assert shown(browser) == TEXT.replace("away", "kneeling")
    press(browser, control="y")
    assert "10" in shown(browser)


@pytest.mark.parametrize("typed", ["knee", "10"])
def test_a_word_that_starts_as_commands_do_is_still_typed_on_its_doubt(browser, typed):
    browser.execute_script("performance.now = () => 0")  # however slow the machine, the keys come quickly
    browser.find_element(By.ID, "next").click()
    press(browser, typed)
    assert shown(browser) == TEXT.replace("paint", typed) and texts(browser, ".checked") == [typed]


def test_a_second_tap_on_an_alternative_does_not_take_the_next_doubts(browser):
    reopen(browser, unheard=())
    browser.execute_script("performance.now = () => 0")
    browser.find_element(By.ID, "next").click()
    for _ in range(3):
        browser.find_element(By.CSS_SELECTOR, "#alternatives button").click()
    assert shown(browser) == TEXT.replace("paint", "pain")


def test_deleting_a_word_passes_on_its_stop_or_its_capital(browser):
    for word in ("away.", "Take"):
        click(browser, "span", word)
        press(browser, Keys.DELETE, Keys.DELETE)
    assert shown(browser).startswith("The paint. Then") and texts(browser, "#progress") == ["0 of 4 doubts checked"]
    click(browser, "span", "away.")
    click(browser, "bdi", "away.")
    assert shown(browser).startswith("The paint away. Then")


def test_it_goes_on_where_the_user_stopped_and_can_undo_a_keep(browser):
    press(browser, "nnk")
    browser.refresh()
    press(browser, "n")
    assert texts(browser, ".selected") == ["I"]
    press(browser, "nn")
    assert texts(browser, ".selected") == ["paint"]
    press(browser, "n")
    assert texts(browser, ".selected") == ["I"]
    press(browser, control="z")
    assert not texts(browser, ".checked")


def test_the_newest_edit_wins_across_tabs_and_with_full_storage(browser):
    first, address = browser.current_window_handle, browser.current_url
    press(browser, "n")
    browser.switch_to.new_window()
    browser.get(address)
    press(browser, "n1")
    browser.close()
    browser.switch_to.window(first)
    press(browser, "k")
    assert texts(browser, ".changed") == ["pain"]
    browser.execute_script("Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError') }")
    for word, typed in (("pain", "pan"), ("Then", "Now")):
        click(browser, "span", word)
        press(browser, typed, Keys.ENTER)
    assert browser.execute_script("onbeforeunload = null; return asText()").startswith("Take the pan away.\n\nNow I")
    assert "cannot keep your edits" in texts(browser, "#unsaved")[0]


def test_edits_of_format_1_still_open(browser):
    stored = json.dumps({"2": "pain", "5": "I", "gap 0": "Good."})
    browser.execute_script("localStorage.setItem(`fairseq-ensemble review 1 ${data.key}`, arguments[0])", stored)
    browser.refresh()
    assert texts(browser, ".changed") == ["pain", "Good."] and texts(browser, "#progress") == ["3 of 4 doubts checked"]


def test_keys_work_after_the_player_is_used_and_the_text_follows(browser):
    words = tuple(
        Word(f"w{index}", 0.5 if index == 1 else 1, 1, index / 100, (index + 1) / 100) for index in range(900)
    )
    reopen(browser, words=words, segments=(Segment(0, 9, "", 0, words),), unheard=())
    audio = browser.find_element(By.TAG_NAME, "audio")
    audio.click()
    WebDriverWait(browser, 20, 0.05).until(lambda _: browser.switch_to.active_element != audio)
    press(browser, "n")
    assert texts(browser, ".selected") == ["w1"]
    browser.execute_script("audio.currentTime = 8.5")
    WebDriverWait(browser, 20, 0.05).until(lambda _: audio.get_property("currentTime") > 8.9)
    word, view = (browser.find_element(By.CSS_SELECTOR, selector).rect for selector in (".playing", "main"))
    assert view["y"] <= word["y"] <= view["y"] + view["height"]


def test_a_phrase_is_found_past_struck_words_and_replaced_everywhere(browser):
    text = "Lies in April, um, helps. We take lies um in April. Flies in April don't."
    words = tuple(Word(word, 1, 1, index, index + 1) for index, word in enumerate(text.split()))
    reopen(browser, words=words, segments=(Segment(0, 9, text, 0, words),), unheard=())
    click(browser, "span", "um")
    press(browser, Keys.DELETE, control="f")
    for query, count in (("5", 1), ("no pain", 0), ("CT", 1), ("don", 0)):
        script = "items[0].text = arguments[0]; const found = matchesOf(arguments[1]); replay(); return found.length"
        assert browser.execute_script(script, "5 2.5 5:30 no. Pain 做了CT检查", query) == count
    press(browser, "lies in april")
    assert texts(browser, "#found")[0].endswith("of 2")
    browser.find_element(By.ID, "replacement").send_keys("lisinopril $&")
    click(browser, "button", "Replace all")
    assert shown(browser) == "Lisinopril $&, um, helps. We take lisinopril $&. Flies in April don't."
    click(browser, "button", "Undo")
    assert shown(browser) == text.replace("um ", "")


def test_words_typed_into_a_gap_get_cues_of_their_own_channel(browser):
    on_first = tuple(replace(word, channel=1) for word in WORDS)
    reopen(browser, words=on_first, unheard=((1, 5),), unheard_channels=(2,))
    typed = " ".join(f"word{index}" for index in range(20))
    click(browser, "span", "[speech without words]")
    browser.execute_script("input.value = arguments[0]; saveTyped()", typed)
    cues = [cue for cue in srt.parse(browser.execute_script("return asSrt()")) if "word" in cue.content]
    assert all(cue.content.startswith("[Channel 2] ") and cue.content.count("\n") <= 1 for cue in cues)
    assert max(len(line) for cue in cues for line in cue.content.splitlines()) <= SubtitleOptions().subtitle_width
    assert " ".join(word for cue in cues for word in cue.content.split()[2:]) == typed
    assert f"away.\n\n[Channel 2] {typed}\n\n[Channel 1] Then" in browser.execute_script("return asText()")


def test_a_marked_word_never_seems_certain(browser):
    reopen(browser, words=(replace(WORDS[0], confidence=0.999, agreement=0), *WORDS[1:]))
    press(browser, "n")
    assert (
        texts(browser, "#about") == ["From your terms or text: no model wrote it"]
        and "doubtful" in texts(browser, "aside")[0]
    )


def test_a_phone_on_its_side_has_room_to_read_and_tap(browser):
    size = {"width": 740, "height": 330, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    places = places_of_controls(browser)
    assert browser.find_element(By.TAG_NAME, "main").rect["height"] == 330
    assert all(place["height"] >= 44 and place["bottom"] <= 330 for place in places)
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size | {"width": 360})


def test_after_any_actions_the_export_is_the_page_and_undoing_all_restores_it(browser):
    choose = random.Random(browser.execute_script("return innerWidth")).choice
    original = browser.execute_script("return [asText(), asSrt(), asJson()]")
    keys = ["n", "n", "p", "k", "1", "2", "a b", "x.", Keys.ENTER, Keys.DELETE, Keys.ESCAPE, Keys.RIGHT, Keys.BACKSPACE]
    actions = [
        *[lambda: press(browser, choose(keys), choose(keys))] * 4,
        *[lambda: choose(browser.find_elements(By.CSS_SELECTOR, "main span")).click()] * 2,
        lambda: choose(browser.find_elements(By.CSS_SELECTOR, "footer button:enabled")).click(),
        lambda: press(browser, control=choose(["z", "zz", "y"])),
        browser.refresh,
    ]
    for _ in range(50):
        choose(actions)()
        text, subtitles, record = browser.execute_script("return [asText(), asSrt(), JSON.parse(asJson())]")
        in_cues = " ".join(cue.content for cue in srt.parse(subtitles.replace("\u2060", "")))
        exports = (text, in_cues, record["text"], " ".join(word["text"] for word in record["words"]))
        assert all(export.split() == shown(browser).split() for export in exports)
    assert shown(browser) != TEXT
    while (undo := browser.find_element(By.ID, "undo")).is_enabled():
        undo.click()
    assert browser.execute_script("return [asText(), asSrt(), asJson()]") == original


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
