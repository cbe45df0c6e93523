"""One interface to Chromium, through Playwright, and to Firefox, through Selenium."""

import shutil
import time

import pytest


def wait_until(get_value, description, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := get_value()):
        assert time.monotonic() < deadline, f"timeout after {timeout} s: {description}"
        time.sleep(0.05)
    return value


class Driver:
    def wait_for_script(self, expression, timeout=30):
        return wait_until(lambda: self.evaluate_script(expression), expression, timeout)

    def wait_for_text(self, selector, text, timeout=30):
        self.wait_for_script(f"document.querySelector({selector!r})?.textContent.includes({text!r})", timeout)

    def get_texts(self, selector):
        return self.evaluate_script(
            f"[...document.querySelectorAll({selector!r})].map((node) => node.textContent)"
        )


class ChromiumDriver(Driver):
    def __init__(self, browser, download_directory):
        self.page, self.script_errors = browser.new_page(viewport={"width": 1280, "height": 800}), []
        self.download_directory = download_directory
        self.page.on("pageerror", lambda error: self.script_errors.append(error))
        self.page.on("dialog", lambda dialog: dialog.accept())
        self.open_url, self.reload_page, self.go_back = self.page.goto, self.page.reload, self.page.go_back
        self.evaluate_script, self.click_element = self.page.evaluate, self.page.click
        self.type_text, self.upload_file = self.page.keyboard.type, self.page.set_input_files
        self.close_browser = self.page.context.close

    def press_keys(self, *chords):
        for chord in chords:
            self.page.keyboard.press(chord)

    def drag_pointer(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()

    def download_file(self, selector, name):
        with self.page.expect_download() as download:
            self.page.click(selector)
        download.value.save_as(self.download_directory / download.value.suggested_filename)
        return self.download_directory / name

    def set_width(self, width):
        self.page.set_viewport_size({"width": width, "height": 800})


class FirefoxDriver(Driver):
    def __init__(self, download_directory):
        firefox, geckodriver = (
            shutil.which("firefox") or shutil.which("firefox-esr"),
            shutil.which("geckodriver"),
        )
        if not (firefox and geckodriver):
            pytest.skip("needs firefox and geckodriver on PATH")
        webdriver = pytest.importorskip("selenium.webdriver")
        options = webdriver.FirefoxOptions()
        options.add_argument("--headless")
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(download_directory))
        options.set_preference("browser.download.alwaysOpenPanel", False)
        options.set_preference("network.dns.disabled", True)  # The tests use only 127.0.0.1.
        self.browser = browser = webdriver.Firefox(options, webdriver.FirefoxService(geckodriver))
        self.webdriver, self.download_directory, self.script_errors = webdriver, download_directory, []
        self.open_url, self.reload_page, self.go_back = browser.get, browser.refresh, browser.back
        self.close_browser = browser.quit
        self.set_width(1280)

    def evaluate_script(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def click_element(self, selector):
        self.browser.find_element("css selector", selector).click()

    def type_text(self, text):
        self.webdriver.ActionChains(self.browser, 0).send_keys(text).perform()

    def upload_file(self, selector, path):
        self.browser.find_element("css selector", selector).send_keys(str(path))

    def press_keys(self, *chords):
        actions = self.webdriver.ActionChains(self.browser, 0)
        for chord in chords:
            names = chord.replace("Arrow", "Arrow_").replace("Page", "Page_").split("+")
            keys = [getattr(self.webdriver.Keys, name.upper(), name) for name in names]
            for key in keys:
                actions.key_down(key)
            for key in reversed(keys):
                actions.key_up(key)
        actions.perform()

    def drag_pointer(self, start, end):
        actions = self.webdriver.ActionChains(self.browser, 50)
        pointer = actions.w3c_actions.pointer_action
        pointer.move_to_location(*map(round, start)).pointer_down().move_to_location(
            *map(round, end)
        ).pointer_up()
        actions.perform()

    def download_file(self, selector, name):
        self.click_element(selector)
        path = self.download_directory / name
        wait_until(lambda: path.exists() and path.stat().st_size, f"download of {name}")
        return path

    def set_width(self, width):
        self.browser.set_window_size(width, 900)
