"""What outlives a process: the audit trail, undo records, approvals and locks."""
