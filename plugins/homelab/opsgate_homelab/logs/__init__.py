"""Reading logs: the journal, syslog files, and what those share with containers' logs."""
