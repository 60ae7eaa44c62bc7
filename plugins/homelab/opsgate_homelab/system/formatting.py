"""Short forms for what a person reads."""


def span(seconds: float) -> str:
    """A length of time in its largest useful unit."""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length)} {unit}"
    return f"{max(int(seconds), 0)} s"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def clipped(text: str, width: int = 200) -> str:
    """Mask the text first: half of a secret might not be recognised."""
    return text if len(text) <= width else text[:width] + "..."
