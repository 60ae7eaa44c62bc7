"""The plugin's CLI commands. `opsgate --help` imports them all, so each imports asyncssh only when it runs.

They ask their questions outside the event loop, where Ctrl-C works and no connection waits for the answer.
"""
