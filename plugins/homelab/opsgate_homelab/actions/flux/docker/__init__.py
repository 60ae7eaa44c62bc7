"""`flux docker`: the engine, and its images, networks and volumes."""
