"""What everything else is written in: errors, results, inputs, times, settings and hosts."""
