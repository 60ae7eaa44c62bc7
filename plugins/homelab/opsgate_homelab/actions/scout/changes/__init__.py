"""`scout changes`: what changed on the hosts, by anyone. There is a file for each place that tells."""
