"""What ssh_config says about a host. Nothing here needs asyncssh, or contacts a host."""
