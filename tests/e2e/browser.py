"""Headless Chromium, in a network namespace of its own, so that a page can reach nothing."""

import contextlib
import dataclasses
import mimetypes
import shlex
import shutil
import urllib.parse

import pytest
from playwright.sync_api import Page, sync_playwright
from support import require_namespaces

ORIGIN = "http://localhost"


@dataclasses.dataclass
class Tab:
    page: Page
    requests: list  # Every URL that the page asked for.
    errors: list  # Uncaught exceptions, and errors on the console.


@contextlib.contextmanager
def chromium(folder):
    """A browser. `folder` takes the script that starts it."""
    program = shutil.which("chromium")
    if not program:
        pytest.skip("chromium is not installed")
    require_namespaces()
    launcher = folder / "chromium"
    launcher.write_text(
        f'#!/bin/sh\nexec unshare --map-root-user --net {shlex.quote(program)} "$@"\n'
    )
    launcher.chmod(0o755)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=launcher) as browser,
    ):
        yield browser


@contextlib.contextmanager
def tab(browser, serve=None, width=1400, height=900):
    """An empty tab. `serve` maps the path of a URL under ORIGIN to a file, or to None."""

    def answer(route):
        file = serve(urllib.parse.urlparse(route.request.url).path)
        if file is None or not file.is_file():
            route.fulfill(status=404)
        else:
            kind = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
            route.fulfill(body=file.read_bytes(), content_type=kind)

    size = {"width": width, "height": height}
    with browser.new_context(viewport=size, service_workers="block") as context:
        if serve:
            context.route(f"{ORIGIN}/**", answer)
        opened = Tab(context.new_page(), [], [])
        context.on("request", lambda request: opened.requests.append(request.url))
        opened.page.on("pageerror", lambda error: opened.errors.append(str(error)))
        opened.page.on(
            "console", lambda line: line.type == "error" and opened.errors.append(line.text)
        )
        yield opened
