"""AMD cards through the amdgpu driver's hwmon files."""

from collections.abc import Sequence
from pathlib import Path

from passgate.sensors import Reading, Sensor, SensorError

# RDNA, MI100 and MI200 have only the first; MI300, and Polaris and Vega since Linux 6.6, only the second.
POWER_FILES = ("power1_average", "power1_input")


def find(pci: str | list[str] | None = None, sysfs: Path = Path("/sys")) -> Sequence[Sensor]:
    """The cards at these PCI addresses, or the machine's only one."""
    cards = _cards(sysfs)
    if pci is None:
        amd = [slot for slot, (_, driver) in cards.items() if driver == "amdgpu"]
        if len(amd) > 1:
            raise SensorError(f"there are several AMD cards. Set pci to one or more of: {', '.join(amd)}.")
        if not amd:
            others = "".join(f"; {slot} uses the {driver} driver" for slot, (_, driver) in cards.items())
            raise SensorError(f"no card under {sysfs} uses the amdgpu driver{others}.")
        pci = amd
    slots = [_full_address(slot) for slot in ([pci] if isinstance(pci, str) else pci)]
    for slot in slots:
        if slot not in cards:
            raise SensorError(f"there is no card at {slot}. Set pci to one of: {', '.join(cards) or 'none'}.")
        if cards[slot][1] != "amdgpu":
            raise SensorError(f"the card at {slot} uses the {cards[slot][1]} driver, not amdgpu.")
    return [Card(slot, cards[slot][0]) for slot in dict.fromkeys(slots)]


class Card:
    def __init__(self, slot: str, device: Path) -> None:
        self.source = f"amdgpu:{slot}"
        self._device = device
        self._status = device / "power" / "runtime_status"
        self._power: Path | None = None

    def read(self) -> Reading:
        try:
            # Reading a suspended card's power wakes it.
            if self._status.exists() and (status := _text(self._status)) in ("suspended", "suspending"):
                raise SensorError(f"{self.source} is {status}, and is left asleep.")
            self._power = self._power or self._find_power_file()
            return Reading(watts=int(_text(self._power)) / 1e6)
        except (OSError, ValueError) as error:
            self._power = None  # the hwmon number changes when the driver is reloaded
            raise SensorError(f"{self.source} cannot be read: {error}") from error

    def _find_power_file(self) -> Path:
        for name in POWER_FILES:
            for path in self._device.glob(f"hwmon/hwmon*/{name}"):
                return path
        raise SensorError(f"{self.source} has no power sensor: older cards do not report their draw.")


def _cards(sysfs: Path) -> dict[str, tuple[Path, str]]:
    """Each card's folder and driver, by PCI address, since card numbers change between boots."""
    cards = {}
    for uevent in sorted(sysfs.glob("class/drm/card*/device/uevent")):
        try:
            fields = dict(line.partition("=")[::2] for line in _text(uevent).splitlines())
        except OSError as error:
            raise SensorError(f"{uevent} cannot be read: {error.strerror}.") from error
        if "PCI_SLOT_NAME" in fields:
            cards[fields["PCI_SLOT_NAME"]] = (uevent.parent, fields.get("DRIVER", "unknown"))
    return cards


def _full_address(slot: str) -> str:
    """lspci leaves the domain out."""
    return slot.lower() if slot.count(":") == 2 else f"0000:{slot.lower()}"


def _text(path: Path) -> str:
    return path.read_text().strip("\0 \n")
