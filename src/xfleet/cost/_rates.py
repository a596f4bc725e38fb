"""How fast a device is."""

from xfleet.graph import Device

_LINK_BYTES_PER_NS = 12  # PCIe 3.


def operations_per_ns(device: Device) -> float:
    clocks = device.num_cores * device.frequency * 1e-3
    if device.gigaops:
        return device.gigaops
    if device.type != "GPU":
        return clocks if device.type == "CPU" and clocks > 0 else 1
    if (architecture := device.environment.get("architecture")) is None:
        return 100
    # TensorFlow compares these as text.
    lanes = (
        32
        if architecture < "3"
        else 192
        if architecture < "4"
        else 128
        if architecture < "6"
        else 64
    )
    return clocks * lanes * 2 or 1


def bytes_per_ns(device: Device) -> float:
    is_described = device.type == "CPU" or (
        device.type == "GPU" and "architecture" in device.environment
    )
    if not is_described and not device.gigaops:
        return 12
    return device.bandwidth / 1e6 or (32 if device.type == "CPU" else 100)


def link_bytes_per_ns(*ends: Device) -> float:
    return min(
        (end.link_bandwidth / 1e6 for end in ends if end.link_bandwidth), default=_LINK_BYTES_PER_NS
    )
