"""Parses a command line: our flags, those in a config file, and those that go on to Beam."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from itertools import chain
from typing import Any, NoReturn, Protocol

from xfleet import UsageError
from xfleet.cli._beam import hide_cloud_clients, quiet_beam
from xfleet.cli._config import as_boolean, read_config
from xfleet.typed_files import suggestion

_DESCRIPTION = "Traces, tables and answers from a fleet's JAX, TensorFlow and PyTorch profiles."
_EPILOG = "Other options, such as --runner or --s3_endpoint_url, are passed to Beam."


class Command(Protocol):
    """A module of this package. Its docstring is its help."""

    __doc__: str | None

    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...
    def execute(self, arguments: argparse.Namespace) -> int: ...


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


class _ForBeam(argparse.Action):
    def __call__(self, _: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        namespace.beam_args.append(flag if self.nargs == 0 else f"{flag}={value}")


def parse(
    commands: Mapping[str, Command], argv: Sequence[str]
) -> tuple[Command, argparse.Namespace]:
    name = _command_name(commands, argv)
    command, flags = commands[name], list(argv[1:])
    parser = _Parser(
        f"xfleet {name}", description=command.__doc__, epilog=_EPILOG, allow_abbrev=False
    )
    command.add_arguments(parser)
    parser.add_argument(
        "--config", metavar="FILE", help="a YAML file of settings; flags override it"
    )

    config_only = _Parser(parser.prog, add_help=False, allow_abbrev=False)
    config_only.add_argument("--config")
    path = config_only.parse_known_args(flags)[0].config
    config = read_config(path) if path else {}
    inputs = config.pop("inputs", None) if parser.get_default("inputs") is not None else None

    if parser.get_default("inputs") is not None:  # A job reaches only what its settings name.
        hide_cloud_clients([*flags, *(inputs or []), *config, *chain(*config.values())])

    before_dashes = flags[: flags.index("--")] if "--" in flags else flags
    typed = [word.partition("=")[0] for word in before_dashes if word.startswith("--")]
    _admit_beam_flags(parser, [flag for flag in typed if " " not in flag], config, path)
    from_config = [
        flag
        for key, value in config.items()
        if f"--{key}" not in typed
        for flag in _as_flags(parser, key, value, path)
    ]
    arguments = parser.parse_intermixed_args(from_config + flags, argparse.Namespace(beam_args=[]))
    if inputs and not arguments.inputs:
        arguments.inputs = inputs
    return command, arguments


def _command_name(commands: Mapping[str, Command], argv: Sequence[str]) -> str:
    if argv and argv[0] in commands:
        return argv[0]
    if argv and not argv[0].startswith("-"):
        raise UsageError(f"there is no command {argv[0]}{suggestion(argv[0], commands)}")
    from importlib.metadata import version

    parser = _Parser("xfleet", description=_DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"xfleet {version('xfleet')}")
    listing = parser.add_subparsers(metavar="COMMAND")
    for name, command in commands.items():
        listing.add_parser(name, help=command.__doc__)
    parser.parse_args(argv[:1])
    raise UsageError(f"name a command: {', '.join(commands)} (see `xfleet --help`)")


def _admit_beam_flags(
    parser: argparse.ArgumentParser, typed: Sequence[str], keys: Collection[str], path: str
) -> None:
    """Teaches the parser the Beam flags in use, so that it can tell their values from inputs."""
    ours = set(parser._option_string_actions)
    if not (foreign := {*typed, *(f"--{key}" for key in keys)} - ours):
        return
    from xfleet.storage import BUCKET_FLAGS

    takes_value = dict(BUCKET_FLAGS)
    if foreign - takes_value.keys():  # A question to a bucket needs no Beam.
        quiet_beam()
        from xfleet.pipelines import beam_flags

        takes_value |= beam_flags()
    for flag in sorted(foreign):
        if flag in takes_value:
            nargs = None if takes_value[flag] else 0
            parser.add_argument(flag, action=_ForBeam, nargs=nargs, help=argparse.SUPPRESS)
        elif flag in typed:
            raise UsageError(f"unknown option {flag}{_hint(parser, flag, takes_value, '--')}")
        else:
            hint = _hint(parser, flag, takes_value, "")
            raise UsageError(f"{path}: unknown setting {flag[2:]}{hint}")


def _hint(parser: argparse.ArgumentParser, flag: str, beams: Collection[str], dashes: str) -> str:
    """Beam has hundreds of flags, so one of them is a little like any word. Ours come first."""
    word, actions = flag.removeprefix("--").lower(), parser._option_string_actions
    ours = [each.removeprefix("--") for each in actions if each.startswith("--")]
    ours += ["inputs"] if parser.get_default("inputs") is not None and not dashes else []
    meant = chain(
        (
            f"{each[2:]} {word}"
            for each, action in actions.items()
            if word in (action.choices or ())
        ),
        (each for each in ours if each.startswith(word)),
        get_close_matches(word, ours, cutoff=0.75),
        get_close_matches(word, [each.removeprefix("--") for each in beams], cutoff=0.8),
        get_close_matches(word, ours, cutoff=0.6),
    )
    return next((f"; did you mean {dashes}{each}?" for each in meant), "")


def _as_flags(parser: argparse.ArgumentParser, key: str, values: list[str], path: str) -> list[str]:
    action = parser._option_string_actions[flag := f"--{key}"]
    if action.nargs == 0:
        return [flag] if values and as_boolean(values, f"{path}: {key}") else []
    if len(values) > 1 and isinstance(action, argparse._StoreAction):
        raise UsageError(f"{path}: {key} takes one value, not a list")
    return [f"{flag}={value}" for value in values]
