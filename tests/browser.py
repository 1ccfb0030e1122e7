"""A headless Chromium, for the tests of pages."""

import os
import shutil

import pytest
from selenium import webdriver


def open_browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("there is no chromedriver")
    options = webdriver.ChromeOptions()
    flags = "--headless --autoplay-policy=no-user-gesture-required"
    flags += " --disable-background-networking --disable-component-update"
    for flag in [*flags.split(), *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)]:
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
