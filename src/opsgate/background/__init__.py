"""What `opsgate serve --http` and `opsgate console` do by themselves."""
