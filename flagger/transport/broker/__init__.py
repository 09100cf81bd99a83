"""Redis or Valkey Streams. Its library is the extra `redis`."""
