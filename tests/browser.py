"""A headless Chromium, for the tests of pages."""

import shutil

import pytest
from selenium import webdriver


def open_browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("there is no chromedriver")
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--autoplay-policy=no-user-gesture-required"):
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
