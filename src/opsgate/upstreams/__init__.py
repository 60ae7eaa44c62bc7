"""Other MCP servers behind the gateway. Only `connection.py` and `transports.py` speak the protocol."""

SEPARATOR = "__"
"""Between a server and its tool in a listed name. No plugin's tool may hold it."""
