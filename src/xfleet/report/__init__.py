"""The page that shows what was found."""

from xfleet.report._links import ServerLinks, steps_around
from xfleet.report._notices import begin_notices, send_notices
from xfleet.report._page import Page, refresh_snapshots, render_page, write_page
from xfleet.report._templates import asset, content_policy, template
from xfleet.report._webhook import Webhook

__all__: list[str] = []
