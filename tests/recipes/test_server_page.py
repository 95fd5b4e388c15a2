"""The server's page in headless Chromium, with a dropped file and a fake microphone."""

import base64
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from selenium import webdriver

import asr
from asr.lang.lexicon import Lexicon
from asr.lm.ngram import NgramModel
from asr.model.directory import Model
from asr.model.exporting import exported
from asr.scoring.wer import count_errors
from tests.fixtures.serving import KEY, Server, until

CHROMIUM, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="no Chromium")]
MARKUP = "<img/src=x/onerror=alert(1)>"
FLAGS = """headless disable-gpu disable-quic no-first-run disable-background-networking
disable-component-update disable-sync no-proxy-server mute-audio use-fake-ui-for-media-stream
use-fake-device-for-media-stream window-size=900,560"""
PLAYED = """
const { paused, played } = document.getElementById("player");
return paused && played.length && [played.start(0), played.end(0)];
"""
DROP = """
const transfer = new DataTransfer();
const bytes = Uint8Array.from(atob(arguments[0]), (c) => c.charCodeAt(0));
transfer.items.add(new File([bytes], arguments[1]));
document.body.dispatchEvent(new DragEvent("drop", { dataTransfer: transfer, bubbles: true }));
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("page")


@pytest.fixture(scope="module")
def heard(model, sample, folder):
    """The words of speech.wav, by a model in which the last of them is spelt as markup."""
    samples, rate = soundfile.read(sample["test-sample"][0].recording.source)
    soundfile.write(folder / "speech.wav", np.pad(samples, rate), rate)
    last = asr.Recognizer.load(model).transcribe(samples, 16000).words[-1].text
    plain = exported(Model.load(model), folder, int8=False)
    lm = NgramModel([MARKUP if word == last else word for word in plain.lm.words], plain.lm.trie)
    lexicon = Lexicon({**plain.vocabulary.lexicon, MARKUP: plain.vocabulary.lexicon[last]})
    replace(plain, lm=lm, vocabulary=replace(plain.vocabulary, lexicon=lexicon)).save(folder / "m")
    words = asr.Recognizer.load(folder / "m").transcribe(folder / "speech.wav").words
    assert words[-1].text == MARKUP
    return words


@pytest.fixture(scope="module")
def browser(heard, folder):
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    flags = [*FLAGS.split(), f"use-file-for-fake-audio-capture={folder / 'speech.wav'}%noloop"]
    flags += [f"user-data-dir={folder / 'profile'}"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with (
        Server(folder / "m", folder) as server,
        webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver,
    ):
        yield driver, server.url


class Page:
    def __init__(self, driver, url):
        self.driver = driver
        driver.get(url)
        until(self.find("#key").is_displayed)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def words(self):
        return self.driver.find_elements("css selector", ".word")

    def status_has(self, text):
        until(lambda: text in self.find("#status").text)

    def played_by(self, word):
        """The start and end of what a click on `word` plays."""
        word.click()
        return until(lambda: self.driver.execute_script(PLAYED))


def test_a_dropped_file_gives_words_that_are_shaded_and_play(browser, heard, folder):
    page, audio = Page(*browser), base64.b64encode((folder / "speech.wav").read_bytes()).decode()
    page.find("#file").send_keys(str(folder / "speech.wav"))
    page.status_has("key is missing")
    page.find("#key").send_keys(KEY)
    page.driver.execute_script(DROP, "anVuaw==", MARKUP)
    page.status_has(f"{MARKUP}: the file")
    page.driver.execute_script(DROP, audio, MARKUP + ".wav")
    words = until(page.words)
    assert [word.text for word in words] == [word.text for word in heard]
    assert page.find("#status").text == MARKUP + ".wav"
    assert not page.driver.find_elements("css selector", "img")
    shades = [float(w.value_of_css_property("background-color")[:-1].split()[-1]) for w in words]
    assert shades == pytest.approx([0.8 * (1 - word.confidence) for word in heard], abs=0.02)
    start, end = page.played_by(words[2])
    assert start == pytest.approx(heard[2].start, abs=0.1)
    assert heard[2].start < end < heard[-1].end + 1
    page.driver.save_screenshot(folder / "page.png")


def test_the_microphone_gives_words_that_play(browser, heard):
    page = Page(*browser)
    page.find("#key").send_keys(KEY)
    page.find("#record").click()
    until(page.words)
    page.find("#record").click()
    page.status_has("Recorded")
    # A busy machine drops some of a fake microphone's samples.
    errors = count_errors([word.text for word in heard], [word.text for word in page.words()])
    assert errors <= len(heard) // 2
    start, end = page.played_by(page.words()[1])
    assert 0.5 < start < end
