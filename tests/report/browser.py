"""Pages in headless Chromium."""

import contextlib
import shutil

import pytest

_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]

# Two boxes of text that share more than a pixel both ways, or one that leaves its figure.
_OVERLAPS = """() => [...document.querySelectorAll("figure svg")].flatMap((svg) => {
  const name = svg.closest("figure").dataset.name;
  const frame = svg.getBoundingClientRect();
  const texts = [...svg.querySelectorAll("text")]
    .map((t) => [t.textContent, t.getBoundingClientRect()]);
  const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
  const wide = (a, b) => shared(a, b, "left", "right");
  const high = (a, b) => shared(a, b, "top", "bottom");
  return texts.flatMap(([text, a], i) => [
    ...(wide(a, frame) < a.width - 1 || high(a, frame) < a.height - 1 ? [[name, text, "cut"]] : []),
    ...texts.slice(0, i).filter(([, b]) => wide(a, b) > 1 && high(a, b) > 1)
      .map(([other]) => [name, text, other]),
  ]);
})"""


@contextlib.contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser
        browser.close()


@contextlib.contextmanager
def open_page(browser, path, width=1200):
    """Fails at its end if the page logged an error, opened a dialog or asked for any other file."""
    page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
    faults, address = [], path.resolve().as_uri()
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url != address and faults.append(request.url[:80]))
    try:
        page.goto(address)
        yield page
    finally:
        page.close()
    assert not faults, faults


def overlaps(page):
    return page.evaluate(_OVERLAPS)
