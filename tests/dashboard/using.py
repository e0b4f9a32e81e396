"""What a test does to the dashboard, in a user's words."""

from contextlib import contextmanager

from playwright.sync_api import expect


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def has_status(page, status):
    expect(page.locator("h1 .badge")).to_have_text(status)


def card(page, title):
    return page.locator(f"section[data-key='{title}']")


def search(page, text):
    page.get_by_role("search").get_by_role("textbox").fill(text)
    page.keyboard.press("Enter")


@contextmanager
def held_back(page, operation):
    """The next call of it reaches the server only after the block."""
    held = []
    page.route(f"**/api/{operation}", lambda route: held.append(route), times=1)
    yield
    while not held:
        page.wait_for_timeout(10)
    held[0].continue_()
