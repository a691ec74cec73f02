"""What the routes share."""

from dataclasses import dataclass, field

from passgate.config import Config
from passgate.plugins.providers.direct import DirectProvider
from passgate.proxy.response_ids import ResponseIds
from passgate.proxy.singleflight import SingleFlight
from passgate.proxy.turn_cache import TurnCache
from passgate.services import Services


@dataclass
class AppState:
    services: Services
    """Those of the latest config. A request reads this once, and keeps to what it got."""
    refused_config: bool = False
    singleflight: SingleFlight = field(default_factory=SingleFlight)
    http_client: DirectProvider = field(default_factory=DirectProvider)
    response_ids: ResponseIds = field(default_factory=ResponseIds)
    turns: TurnCache = field(default_factory=TurnCache)

    @property
    def config(self) -> Config:
        return self.services.config
