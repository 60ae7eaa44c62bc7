"""What outlives a process: the audit trail, runs, undo records, approvals, grants and locks."""
