"""Reading the report in a browser."""

from playwright.sync_api import expect

expect.set_options(timeout=60_000)  # It only ends a test that would hang.


def words(text):
    return " ".join(text.split())


def said(page, selector):
    """What each visible match says."""
    return [*map(words, page.locator(f"{selector}:visible").all_inner_texts())]


def column(table, index):
    cells = table.locator(f"tbody tr:not(.group):visible > :nth-child({index})")
    return [*map(words, cells.all_inner_texts())]


def top_of(element):
    return element.evaluate("element => element.getBoundingClientRect().top")


def is_on_screen(element):
    """Wholly, and with nothing over its middle."""
    return element.evaluate("""element => {
        const { left, right, top, bottom } = element.getBoundingClientRect();
        const inside = left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
        const seen = document.elementFromPoint((left + right) / 2, (top + bottom) / 2);
        return inside && element.contains(seen);
    }""")
