"""What learning goes by: the stored corrections and the traffic sample."""
