"""The report's page, in a browser."""

import numpy as np
import pytest
import soundfile
from selenium.webdriver import Keys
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
    assert len(all_of(browser, ".passage")) == 2 and browser.switch_to.active_element.text == "Next"
    assert [button.get_attribute("aria-disabled") for button in all_of(browser, ".next")] == ["true"] * 2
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
    assert texts(table, "td:first-child") == ["<b>one"] and "p" not in texts(table, "th")
    all_of(browser, "input")[0].send_keys("?")
    assert texts(browser, "p[role=status]") == ['No row has "<B>?".']
    all_of(browser, "input")[0].send_keys(Keys.BACKSPACE)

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


@pytest.fixture(scope="module")
def many_systems(tmp_path_factory):
    """Twelve systems that each mishear their own words, and one of which loops."""
    folder = tmp_path_factory.mktemp("many")
    words = ["I", "don't", "feel", "shaky", "after", "paracetamol", *WORDS]

    def table(name, written):
        return write_table(folder / name, ("id", "text"), *((f"u{row}", " ".join(written)) for row in (1, 2, 10)))

    files = [
        table(f"system{number}", ["x" if index % 50 == number + 2 else word for index, word in enumerate(words)])
        for number in range(11)
    ]
    files.append(table("looping", [*words, *["la"] * 700]))
    (folder / "same.txt").write_text("acetaminophen,paracetamol\n")
    compare_files(table("ref", words), files, folder / "report", normalizer="basic", equivalents=folder / "same.txt")
    return (folder / "report/report.html").as_uri()


@pytest.fixture(params=[1200, 390], ids=["desktop", "phone"])
def sized(request, browser, many_systems):
    size = {"width": request.param, "height": 700, "deviceScaleFactor": 1, "mobile": request.param < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(many_systems)
    yield browser
    assert browser.execute_script("return document.documentElement.scrollWidth") <= request.param
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_all_that_is_shown_is_found_as_typed_or_as_normalised_and_kept_on_going_back(sized):
    choose(sized, "system0")
    (search,) = all_of(sized, ".viewer [type=search]")
    for wanted in ("Shaky", "don't", "shaky after Paracetamol,", "acetaminophen"):
        search.clear()
        search.send_keys(wanted)
        assert "of 3 passages" in texts(sized, ".status")[0], wanted
    Select(all_of(sized, "select.id")[0]).select_by_visible_text("u1")
    (status,) = texts(sized, ".status")
    assert "of 1 passage" in status
    sized.execute_script("onunload = () => {}")  # or the page would be kept as it is
    sized.get("about:blank")
    sized.back()
    WebDriverWait(sized, 20, 0.05).until(lambda _: texts(sized, ".status") == [status])


def test_many_systems_at_once_are_drawn_as_they_are_reached(sized):
    (fieldset,) = all_of(sized, "fieldset")
    assert fieldset.get_property("scrollHeight") <= fieldset.get_property("clientHeight")
    sized.execute_script("document.querySelectorAll('fieldset :not(:checked)[value]').forEach(box => box.click())")
    Select(all_of(sized, ".size")[0]).select_by_visible_text("All at once")
    total = int(texts(sized, ".status")[0].split()[3])
    assert len(all_of(sized, ".passage")) < total
    to_the_end = "document.querySelector('.end').scrollIntoView(); return document.querySelectorAll('.passage').length"
    WebDriverWait(sized, 20, 0.05).until(lambda _: sized.execute_script(to_the_end) == total)
    more = all_of(sized, ".more")[0]
    cell_text = "return arguments[0].closest('table').textContent.split('la ').length"
    table = more.find_element(By.XPATH, "ancestor::table")
    assert sized.execute_script(cell_text, table) < 700
    more.click()
    assert sized.execute_script(cell_text, table) > 700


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


@pytest.fixture(scope="module")
def with_a_number(tmp_path_factory):
    folder = tmp_path_factory.mktemp("number")

    def table(name, noun):
        rows = ("dose", f"take twenty five {noun} daily"), ("other", f"take no {noun}")
        return write_table(folder / name, ("id", "text"), *rows)

    files = [table("a", "tables"), table("b", "tablets")]
    compare_files(table("ref", "tablets"), files, folder / "report", normalizer="english")
    return (folder / "report/report.html").as_uri()


@pytest.mark.parametrize("wanted", ["take twenty five", "take 25"])
def test_a_number_is_found_in_words_or_in_digits(browser, with_a_number, wanted):
    browser.get(with_a_number)
    choose(browser, "a")
    assert "of 2 passages" in texts(browser, ".status")[0]
    all_of(browser, ".viewer [type=search]")[0].send_keys(wanted)
    assert "of 1 passage" in texts(browser, ".status")[0]


def test_the_command_is_copied_and_the_button_gets_its_label_back(browser, with_a_number):
    browser.get(with_a_number)
    browser.execute_script("navigator.clipboard.writeText = async (text) => (window.copied = text)")
    label = (button := all_of(browser, "button.copy")[0]).text
    button.click()
    for shown in ("Copied", label):
        WebDriverWait(browser, 20, 0.05).until(lambda _, shown=shown: button.text == shown)
    assert browser.execute_script("return copied").startswith("fairseq-ensemble compare")
