import io
import itertools

import numpy as np
import pytest
from PIL import Image
from report.browser import chromium, open_page, overlaps
from report.contests import (
    HOSTILE,
    MEDIAN,
    TRUTH,
    WORST,
    make_board,
    make_table,
    noisy,
    save_contest_scans,
)
from skimage.color import deltaE_cie76, rgb2lab

from ctkit.report.figures import style
from ctkit.report.figures.significance import FILLS
from ctkit.report.html import Chart, Section, Table, write_page
from ctkit.report.page.write import write_report

pytestmark = pytest.mark.slow

_PIXELS = "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def canvas(page, index):
    page.wait_for_selector('.viewer[aria-busy="false"]')
    return np.reshape(page.locator(".frame canvas").nth(index).evaluate(_PIXELS), (32, 32, 4))


def grey(image, low, high):
    return np.clip(256 * (image - low) / (high - low), 0, 255)


def test_thirty_solvers_with_hostile_names(browser, tmp_path):
    names = [*HOSTILE, *(f"solver-number-{index}" for index in range(30 - len(HOSTILE)))]
    first = make_table(tmp_path / "$a$ <b>.csv", names, cases=70)
    second = tmp_path / "_finished.csv"
    second.write_text("solver,hr\n" + "".join(f"{n},{i / 99}\n" for i, n in enumerate(names[7:])))
    out = tmp_path / "a.html"
    write_report([first, second], out, compare=True, title=HOSTILE[0], notes=HOSTILE[5])
    with open_page(browser, out) as page:
        assert page.locator("figure.chart").count() == 6
        assert not overlaps(page)
        assert (page.title(), page.inner_text("header .note")) == (HOSTILE[0], HOSTILE[5])
        assert page.locator("script, img, b").count() == 1
        assert set(names) <= set(page.locator("td").all_text_contents())
        for name in ("rank-flow", "a-b-significance", "a-b-parameters", "a-b-time"):
            texts = page.locator(f'[data-name="{name}"] text').all_text_contents()
            assert {*HOSTILE[:5], *names[7:]} <= set(texts)
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_three_solvers_with_zoom_and_window(browser, tmp_path):
    scans, out = save_contest_scans(tmp_path / "scans.h5"), tmp_path / "a.html"
    entries = {"$x$": noisy(1e-3, 1), "_a": noisy(2e-3, 2), "<script>": noisy(3e-3, 3)}
    board = make_board(tmp_path / "b", scans, entries, calibration="none")
    write_report(board, out, scans=scans, recon=tmp_path / "b")
    with open_page(browser, out) as page:
        assert not overlaps(page)
        np.testing.assert_allclose(canvas(page, 0)[..., 0], grey(TRUTH[0], 0, 0.05), atol=1.5)
        expected = grey(entries["$x$"][MEDIAN], 0, 0.05)
        np.testing.assert_allclose(canvas(page, 2)[..., 0], expected, atol=1.5)

        page.get_by_role("button", name="worst").click()
        page.locator("select").last.select_option(label="<script>")
        page.get_by_label("Window width").fill("-2")
        page.get_by_label("Window level").fill("0.4")
        expected = grey(entries["<script>"][WORST], 0.01375, 0.02625)
        np.testing.assert_allclose(canvas(page, 2)[..., 0], expected, atol=2.5)
        page.get_by_label("Difference range").fill("4")
        faint = canvas(page, 4)
        page.get_by_label("Difference range").fill("0")
        red, _, blue, _ = canvas(page, 4).mean(axis=(0, 1))
        assert blue < faint[..., 2].mean() - 30
        assert blue < red  # every pixel is too high

        truth, frame = page.locator(".frame canvas").first, page.locator(".frame").first
        frame.scroll_into_view_if_needed()
        box = frame.bounding_box()
        x, y = box["x"] + box["width"] * 7.5 / 32, box["y"] + box["height"] * 9.5 / 32
        page.mouse.dblclick(x, y)
        sizes = [each.bounding_box()["width"] for each in page.locator(".frame canvas").all()]
        assert sizes == pytest.approx([2 * box["width"]] * 5, abs=1)
        page.mouse.move(x + 1, y)
        assert page.inner_text("[name=readout]") == "[9, 7] 0.04 /mm"
        before = truth.bounding_box()["x"]
        page.mouse.down()
        page.mouse.move(x - 39, y, steps=3)
        page.mouse.up()
        assert truth.bounding_box()["x"] == pytest.approx(before - 40, abs=1)
        page.get_by_role("button", name="Reset").click()
        page.wait_for_selector(".viewer:not(.zoomed)")
        np.testing.assert_allclose(canvas(page, 0)[..., 0], grey(TRUTH[0], 0, 0.05), atol=1.5)


def test_sorting_saving_and_the_check_of_labels(browser, tmp_path):
    values = {"b10": 9.0, "c": None, "b9": 1e3, "a": -np.inf, "d": -2e-5}
    with style.styled():
        figure = style.new_figure()
        for x, text in ((0.5, "one"), (0.51, "two"), (0.99, "three")):
            figure.text(x, 0.5, text)
    blocks = [Table([{"name": k, "value": v} for k, v in values.items()]), Chart("crowd", figure)]
    write_page(tmp_path / "a.html", "T", [Section("S", blocks)])
    with open_page(browser, tmp_path / "a.html") as page:
        for heading, order in [
            ("value", "a d b10 b9 c"),
            ("value", "b9 b10 d a c"),
            ("value", "b10 c b9 a d"),
            ("name", "a b9 b10 c d"),
        ]:
            page.get_by_role("button", name=heading).click()
            assert page.locator("td:first-child").all_text_contents() == order.split()
        assert overlaps(page) == [["crowd", "two", "one"], ["crowd", "three", "cut"]]
        with page.expect_download() as saved:
            page.get_by_role("button", name="Save as SVG").click()
        assert saved.value.suggested_filename == "crowd.svg"
        assert ">three</text>" in saved.value.path().read_text()


@pytest.mark.parametrize("sight", ["protanopia", "deuteranopia", "tritanopia"])
def test_colours_stay_apart_in_chromiums_simulation(browser, tmp_path, sight):
    colors = [*style.COLORS, *list(FILLS.values())[:4], "#b8860b", "#7a9a01"]
    bars = "".join(f'<div style="height:10px;background:{color}"></div>' for color in colors)
    (tmp_path / "a.html").write_text(f'<body style="margin:0">{bars}')
    with open_page(browser, tmp_path / "a.html", 200) as page:
        session = page.context.new_cdp_session(page)
        session.send("Emulation.setEmulatedVisionDeficiency", {"type": sight})
        picture = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
    seen = rgb2lab(picture[5 : 10 * len(colors) : 10, :1])[:, 0]

    def nearest(group):
        return min(deltaE_cie76(a, b) for a, b in itertools.combinations(group, 2))

    assert min(nearest(seen[:6]), nearest(seen[6:10])) > 12
    if sight == "deuteranopia":  # a brown and a green that the simulation must confuse
        assert nearest(seen[10:]) < 12
