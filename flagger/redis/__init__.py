"""All that speaks to Redis or Valkey. Its library is the extra `redis`."""
