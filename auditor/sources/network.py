"""A network function's ports, from its RDMA device or else its interfaces."""

from auditor.facts import Fact
from auditor.model.pci import Port
from auditor.recording import Reader


def ports(reader: Reader, base: str) -> Fact[tuple[Port, ...]]:
    # IPoIB interfaces are often down on a healthy fabric, so the RDMA port has the last word.
    devices = reader.listing(f"{base}/infiniband")
    if devices.maybe:
        return devices.map(lambda names: tuple(port for name in names for port in _rdma(reader, base, name)))
    return reader.listing(f"{base}/net").map(
        lambda names: tuple(_interface(reader, base, name, number) for number, name in enumerate(names, 1))
    )


def _rdma(reader: Reader, base: str, name: str) -> list[Port]:
    found = []
    for number in filter(str.isdecimal, reader.listing(f"{base}/infiniband/{name}/ports").maybe or ["1"]):
        folder = f"{base}/infiniband/{name}/ports/{number}"
        up = reader.text(f"{folder}/state").map(lambda state: state.endswith("ACTIVE")).maybe
        # A port that is down still shows a rate, and it means nothing.
        rate = reader.text(f"{folder}/rate").map(lambda text: float(text.split()[0])).maybe if up else None
        infiniband = reader.text(f"{folder}/link_layer").maybe == "InfiniBand"
        found.append(Port(name, int(number), up, rate, infiniband, rdma=True))
    return found


def _interface(reader: Reader, base: str, name: str, number: int) -> Port:
    state = reader.text(f"{base}/net/{name}/operstate").maybe
    megabits = reader.number(f"{base}/net/{name}/speed").maybe if state != "down" else None
    up = None if state in (None, "unknown") else state == "up"
    return Port(name, number, up, megabits / 1000 if megabits and 0 < megabits < 10**7 else None)
