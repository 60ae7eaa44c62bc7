"""Reading logs: what containers' and hosts' logs share."""
