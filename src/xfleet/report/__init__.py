"""The page that shows what was found."""

from xfleet.report._cards import render_cards
from xfleet.report._links import ServerLinks, steps_around
from xfleet.report._notices import begin_notices, send_notices
from xfleet.report._page import Page, refresh_snapshots, render_page, waiting_page, write_page
from xfleet.report._text import shown
from xfleet.report._webhook import Webhook

__all__: list[str] = []
