"""What flagger keeps: corrections, the traffic sample, the live model and the token."""
