"""What serving MCP and serving the console over HTTP share."""
