"""The files in `assets`, and what their templates may call."""

import operator
from collections import Counter
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path
from urllib.parse import quote

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup

from xfleet import wording, words
from xfleet.measures import BETWEEN_REQUESTS, WHOLE_CAPTURE
from xfleet.report import _charts, _headline, _text


@cache
def asset(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath("assets", name).read_text("utf-8"))


def template(name: str) -> jinja2.Template:
    return _environment().get_template(f"{name}.html.jinja")


class _CompiledTemplates(jinja2.BytecodeCache):
    """Keeps them in a private temporary folder, since compiling takes longer than drawing."""

    def get_cache_key(self, name: str, filename: str | None = None) -> str:
        # Settings and filters are compiled in too, so each installation has its own.
        return super().get_cache_key(name, f"{__file__} {Path(__file__).stat().st_mtime_ns}")

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(Exception):  # A damaged pickle may raise anything.
            jinja2.FileSystemBytecodeCache().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError, RuntimeError):
            jinja2.FileSystemBytecodeCache().dump_bytecode(bucket)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: str(asset(name))),
        autoescape=True,
        bytecode_cache=_CompiledTemplates(),
        finalize=lambda value: _text.shown(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "code": words.code,
        "counted": words.counted,
        "counts": lambda values: [*Counter(values).values()],
        "device": lambda name: (name or "").removeprefix("/device:"),
        "exact": lambda name: quote(name, safe=""),  # For a script, which asks the server by it.
        "first_of": words.first_of,
        "kernel": words.kernel_name,
        "listed": words.listed,
        "ms": _text.duration,
        "n": _text.number,
        "percent": _text.percent,
        "premise": wording.premise_of,
        "prose": _text.prose,
        "scaled": words.scaled,
        "shown": _text.shown,
        "step": _text.step,
        "step_label": lambda name: words.step_called(name).replace("`", ""),
        "title": wording.title_of,
    }
    environment.tests |= {"has": operator.contains, "has_text": str.strip}
    environment.globals |= {
        "asset": asset,
        "budget_lines": wording.budget_lines,
        "cards_of": _headline.cards_of,
        "charts": _charts,
        "headline_of": _headline.headline,
        "main_step_of": _headline.main_step_of,
        "together_sentence": wording.together_sentence,
        "Names": _text.Names,
        "BETWEEN_REQUESTS": BETWEEN_REQUESTS,
        "WHOLE_CAPTURE": WHOLE_CAPTURE,
    }
    return environment
