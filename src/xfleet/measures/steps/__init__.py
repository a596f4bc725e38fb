"""Where a capture's steps are."""
