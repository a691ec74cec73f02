"""The config's `privacy` section."""

from pydantic import PositiveFloat

from passgate.tasks import Settings


class PrivacySettings(Settings):
    store_text: bool | None = None
    retention_days: PositiveFloat | None = None
