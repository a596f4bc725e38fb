"""Answers as the page's cards, outside the page: for a notebook, and for the what-if panel."""

from typing import Any

from xfleet.report._templates import asset, template


def render_cards(name: str, *arguments: Any, is_styled: bool = True) -> str:
    """`name` is a macro of `answers.html.jinja`."""
    cards = getattr(template("answers").module, name)(*arguments)
    style = f"<style>{asset('cards.css')}</style>" if is_styled else ""
    return f'{style}<div class="xfleet answer">{cards}</div>'
