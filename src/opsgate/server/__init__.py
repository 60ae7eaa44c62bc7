"""The MCP side of the gateway. Nothing outside this package imports the MCP SDK."""
