"""Reaching hosts over SSH. Nothing imports this package until a call needs a host."""

import warnings

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # asyncssh uses ciphers that `cryptography` warns about
    import asyncssh  # noqa: F401
