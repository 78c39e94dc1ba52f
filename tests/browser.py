"""Chromium, driven through its debugging pipe with real mouse and key events. It has no network."""

import base64
import io
import json
import os
import shutil
import subprocess
from itertools import count

import numpy as np
import pytest
from PIL import Image

FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-sync", "--window-size=1280,1000"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


class Browser:
    def __init__(self, profile):
        if os.name != "posix" or not (program := shutil.which("chromium")):
            assert not os.environ.get("EVSEG_NEEDS_BROWSER"), "chromium is not installed"
            pytest.skip("chromium is not installed")
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        # It reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program]
        self._process = subprocess.Popen(
            [*command, *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._numbers, self._unread, self._session, self.events = count(1), b"", {}, []
        target = self.ask("Target.createTarget", url="about:blank")
        self._session = self.ask("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.ask(f"{domain}.enable")

    def close(self):
        with self._process:
            self._process.stdin.close()

    def ask(self, method, **params):
        message = {"id": next(self._numbers), "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._next()).get("id") != message["id"]:
            self.events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, path):
        self.events.clear()
        self.ask("Page.navigate", url=path.as_uri())
        self.wait_for_page()

    def wait_for_page(self):
        while not (loads := self.heard("Page.loadEventFired")):
            self.events.append(self._next())
        self.events = [event for event in self.events if event.get("params") not in loads]

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    @property
    def faults(self):
        """Errors of the page's script, and all that it has tried to load from elsewhere."""
        asked = (one["request"]["url"] for one in self.heard("Network.requestWillBeSent"))
        outside = [url for url in asked if not url.startswith(("data:", "file:"))]
        return [*self.heard("Runtime.exceptionThrown"), *self.heard("Log.entryAdded"), *outside]

    def value(self, script):
        answer = self.ask("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Of the elements that show."""
        shown = f"[...document.querySelectorAll({selector!r})].filter(one => one.checkVisibility())"
        return self.value(f"{shown}.map(one => one.textContent)")

    def box(self, selector):
        """Left, top, width and height in the window."""
        box = self.value(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")
        return np.array([box[side] for side in ("x", "y", "width", "height")])

    def mouse(self, kind, x, y, **more):
        self.ask("Input.dispatchMouseEvent", type=kind, x=float(x), y=float(y), **more)

    def click(self, selector):
        self.value(f"document.querySelector({selector!r}).scrollIntoView({{block: 'nearest'}})")
        self.screen()  # What has scrolled into view is laid out.
        left, top, width, height = self.box(selector)
        for kind in ("mousePressed", "mouseReleased"):
            self.mouse(kind, left + width / 2, top + height / 2, button="left", clickCount=1)

    def drag(self, start, end):
        self.mouse("mousePressed", *start, button="left", clickCount=1)
        self.mouse("mouseMoved", *end, button="left", buttons=1)
        self.mouse("mouseReleased", *end, button="left", clickCount=1)

    def type(self, text):
        for key in text:
            self.ask("Input.dispatchKeyEvent", type="keyDown", key=key, text=key)

    def choose(self, selector, text):
        self.value(
            f"{{ const list = document.querySelector({selector!r});"
            f"list.selectedIndex = [...list.options].findIndex(one => one.text === {text!r});"
            "list.dispatchEvent(new Event('change')); }"
        )

    def screen(self):
        picture = base64.b64decode(self.ask("Page.captureScreenshot")["data"])
        return np.asarray(Image.open(io.BytesIO(picture)).convert("RGB"), int)

    def _next(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read1(2**20)
            assert more, "The browser has ended."
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
