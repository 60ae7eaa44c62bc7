"""The checks behind `scout.triage` and `flux.host.doctor`."""
