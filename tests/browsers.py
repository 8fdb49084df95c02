"""The real `fedlv review`, and a real browser on its page."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder

from support import in_background, wait_until

SCREEN = (1366, 768)
PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}


@contextmanager
def editor_server(out, *options):
    """The process, and the address that it printed."""
    with in_background("review", out, "--no-browser", *options) as process:
        yield process, process.stdout.readline().strip()


@contextmanager
def browser(name):
    program, driver = map(shutil.which, PROGRAMS[name])
    if not (program and driver):
        pytest.skip(f"{' and '.join(PROGRAMS[name])} are not both installed")
    if name == "firefox":
        options, start, service = webdriver.FirefoxOptions(), webdriver.Firefox, webdriver.FirefoxService
        flags = ["-headless"]
    else:
        options, start, service = webdriver.ChromeOptions(), webdriver.Chrome, webdriver.ChromeService
        flags = [
            "--headless",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
        ]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
    options.binary_location, options.enable_bidi = program, True
    for flag in flags:
        options.add_argument(flag)
    with start(options=options, service=service(driver)) as started:
        started.set_window_size(*SCREEN)
        inner = started.execute_script("return [innerWidth, innerHeight]")
        started.set_window_size(*(2 * wanted - found for wanted, found in zip(SCREEN, inner, strict=True)))
        yield started


class Editor:
    """A tab of the editor, used as a reader would."""

    def __init__(self, driver, address=None):
        self.driver = driver
        if address:
            driver.get(address)
            self.wait_for_study()

    def run(self, expression):
        """An expression's value, with the page's `state` and the large slice's `view` at hand."""
        found = self.driver.script.execute(f"""async () => {{
            const load = name => import(`${{document.baseURI}}static/${{name}}.js`);
            const {{ state, ringsAt }} = await load("state"), {{ viewOf, placed }} = await load("picture");
            await new Promise(requestAnimationFrame);
            return JSON.stringify(({expression}) ?? null);
        }}""")
        return json.loads(found["value"])

    def text(self, selector):
        return self.run(f"document.querySelector({selector!r})?.textContent")

    def wait_for_study(self, name=""):
        loaded = "state.pixels.filter(Boolean).length === state.study?.shape[0] && state.study.name"
        wait_until(lambda: (shown := self.run(loaded)) and shown.startswith(name), 60)

    def open(self, name):
        self.press(f"/{name}{Keys.ENTER}")
        self.wait_for_study(name)

    def settle(self):
        """Wait until nothing is on its way to the server, and give what the page says of that."""
        wait_until(lambda: not self.run("state.saving || state.opening"), 60)
        return self.text("#saved")

    def press(self, keys, holding=None):
        actions = ActionChains(self.driver)
        (
            actions.key_down(holding).send_keys(keys).key_up(holding) if holding else actions.send_keys(keys)
        ).perform()
        return self.settle()

    def click(self, selector):
        self.driver.find_element("css selector", selector).click()
        return self.settle()

    def on_screen(self, points):
        """Where these (row, column) points of the mask are shown."""
        return self.run(f"""(box => {[list(map(float, each)) for each in points]}
            .map(point => placed(viewOf(box.width, box.height, state.zoom, state.pan), point))
            .map(([x, y]) => [Math.round(box.x + x), Math.round(box.y + y)])
            )(document.getElementById("slice").getBoundingClientRect())""")

    def drag(self, points, *, release=True):
        """Drag the mouse through (row, column) points of the mask."""
        builder, (first, *rest) = ActionBuilder(self.driver, duration=0), self.on_screen(points)
        builder.pointer_action.move_to_location(*first).pointer_down()
        for point in rest:
            builder.pointer_action.move_to_location(*point)
        builder.perform()
        return self.release() if release else None

    def release(self):
        builder = ActionBuilder(self.driver, duration=0)
        builder.pointer_action.pointer_up()
        builder.perform()
        return self.settle()
