"""The HTTP server. Its libraries are the extra `http`."""
