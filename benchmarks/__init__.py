"""Speed, as ratios measured in turns in one run. See `python -m benchmarks --help`."""
