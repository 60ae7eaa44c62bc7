"""A host's Docker engine, reached through its API: `engine = await engine_of(machine)`."""
