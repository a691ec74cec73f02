"""Times as the pages show them."""

from datetime import datetime


def minute(time: datetime) -> str:
    return f"{time:%b %-d, %Y %H:%M}"


def second(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def field(time: datetime) -> str:
    """As a form's field for a time takes it."""
    return f"{time:%Y-%m-%dT%H:%M:%S}".removesuffix(":00")
