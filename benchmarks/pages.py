"""How soon a report responds, in a newly started Chromium with no GPU.

Usage: python benchmarks/pages.py REPORT
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
WATCH = """new MutationObserver(() => {
    if (document.querySelector(".pager output")?.value) window.tablesAt ??= performance.now();
    if (document.body?.hasAttribute("data-ready")) window.figuresAt ??= performance.now();
}).observe(document, {subtree: true, childList: true, attributes: true})"""
TIMED = """async () => {
    const search = document.querySelector('[placeholder^="Find a cell"]');
    const slider = document.querySelector("[type=range]"), started = performance.now();
    %s;
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - started;
}"""
ACTIONS = (
    'slider.value = slider.max / 2 | 0; slider.dispatchEvent(new Event("input"))',
    'search.parentNode.querySelector("th").click()',
    'search.value = "12"; search.dispatchEvent(new Event("input"))',
)


def responses(report):
    """Megabytes; and the seconds until tables respond, until all is drawn, and of the slowest action."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS).new_page()
        page.add_init_script(WATCH)
        page.goto(report.absolute().as_uri())
        page.wait_for_selector("body[data-ready]")
        times_ms = *page.evaluate("[tablesAt, figuresAt]"), max(page.evaluate(TIMED % js) for js in ACTIONS)
    return f"{report.stat().st_size / 1e6:.1f} MB", *(f"{each / 1000:.2f} s" for each in times_ms)


if __name__ == "__main__":
    print(*responses(Path(sys.argv[1])), sep=", ")
