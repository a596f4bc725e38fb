"""How to reach buckets. The names are those of Beam's flags, so that one flag serves both."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from xfleet import UsageError

_SWITCHES = ("no_auth", "disable_ssl")
_OF_GOOGLE = ("no_auth", "impersonate_service_account")
_KEYS = ("access_key_id", "secret_access_key", "session_token")
_SECRET_MANAGER = "aws_credentials_secret_manager"

# Given the name of a secret manager and which secret is meant, it returns the secret.
FetchSecret = Callable[[str, str], str]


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
    reveal: tuple[FetchSecret, str] | None = None
    """With a secret manager, the three keys only say which secrets hold them."""

    def keys(self) -> dict[str, str]:
        """Those that were given, by boto's names for them."""
        given = {f"aws_{name}": key for name in _KEYS if (key := getattr(self, name))}
        if self.reveal is None:
            return given
        fetch, manager = self.reveal
        return {name: fetch(manager, secret) for name, secret in given.items()}

    @classmethod
    def from_options(
        cls, option: Callable[[str], Any], fetch: FetchSecret | None = None
    ) -> "BucketAccess":
        """`option` gives the value of a flag by its name without dashes, or None."""
        given = {name: next(filter(None, map(option, _options_for(name))), None) for name in _NAMES}
        settings: dict[str, Any] = {name: value for name, value in given.items() if value}
        if manager := option(_SECRET_MANAGER):
            if fetch is None:
                raise UsageError(
                    f"--{_SECRET_MANAGER} is for jobs only: queries use boto's credentials"
                )
            settings["reveal"] = fetch, manager
        return cls(**settings)

    @classmethod
    def from_flags(cls, flags: Sequence[str], fetch: FetchSecret | None = None) -> "BucketAccess":
        """Passes over the flags that are about something else."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        for flag, takes_value in BUCKET_FLAGS.items():
            parser.add_argument(flag, action="store" if takes_value else "store_true")
        try:
            return cls.from_options(vars(parser.parse_known_args(flags)[0]).get, fetch)
        except argparse.ArgumentError as error:
            raise UsageError(str(error)) from None


def without_keys(flags: Sequence[str]) -> list[str]:
    """The flags, less those that give keys to S3."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in _KEYS:
        parser.add_argument(*(f"--{option}" for option in _options_for(name)))
    return parser.parse_known_args(flags)[1]


def _options_for(setting: str) -> list[str]:
    """The first that is given wins."""
    return [setting] if setting in _OF_GOOGLE else [f"s3_{setting}", f"aws_{setting}"]


_NAMES = [each.name for each in fields(BucketAccess) if each.name != "reveal"]
# Each flag, and whether it takes a value.
BUCKET_FLAGS = {
    f"--{option}": name not in _SWITCHES for name in _NAMES for option in _options_for(name)
} | {f"--{_SECRET_MANAGER}": True}
