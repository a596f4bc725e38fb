"""How to reach buckets. The names are those of Beam's flags, so that one flag serves both."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from xfleet import UsageError

_SWITCHES = ("no_auth", "disable_ssl")
_OF_GOOGLE = ("no_auth", "impersonate_service_account")


@dataclass(frozen=True, kw_only=True)
class BucketAccess:
    """What is left out comes from each cloud's usual places, such as the environment."""

    no_auth: bool = False
    impersonate_service_account: str | None = None
    access_key_id: str | None = field(default=None, repr=False)
    secret_access_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    endpoint_url: str | None = None
    region_name: str | None = None
    verify: str | None = None
    disable_ssl: bool = False
    api_version: str | None = None

    @classmethod
    def from_options(cls, option: Callable[[str], Any]) -> "BucketAccess":
        """`option` gives the value of a flag by its name without dashes, or None."""
        if option("aws_credentials_secret_manager"):
            raise UsageError("xfleet cannot fetch keys for s3:// from a secret manager")
        given = {name: next(filter(None, map(option, _options_for(name))), None) for name in _NAMES}
        settings: dict[str, Any] = {name: value for name, value in given.items() if value}
        return cls(**settings)

    @classmethod
    def from_flags(cls, flags: Sequence[str]) -> "BucketAccess":
        """Passes over the flags that are about something else."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        for flag, takes_value in BUCKET_FLAGS.items():
            parser.add_argument(flag, action="store" if takes_value else "store_true")
        try:
            return cls.from_options(vars(parser.parse_known_args(flags)[0]).get)
        except argparse.ArgumentError as error:
            raise UsageError(str(error)) from None


def _options_for(setting: str) -> list[str]:
    """The first that is given wins."""
    return [setting] if setting in _OF_GOOGLE else [f"s3_{setting}", f"aws_{setting}"]


_NAMES = [each.name for each in fields(BucketAccess)]
# Each flag, and whether it takes a value.
BUCKET_FLAGS = {
    f"--{option}": name not in _SWITCHES for name in _NAMES for option in _options_for(name)
} | {"--aws_credentials_secret_manager": True}
