"""A program's optional flags, as words of an argv."""


def flags(**options: bool | str | int | None) -> list[str]:
    """`flags(no_build=True, q=True, depth=3, force=False, tag=None)` is `["--no-build", "-q", "--depth=3"]`.

    A value shares a word with its flag, so that no program reads it as another option.
    """
    words = []
    for name, value in options.items():
        flag = f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif value is not False and value not in (None, ""):
            words.append(f"{flag}{value}" if len(name) == 1 else f"{flag}={value}")
    return words
