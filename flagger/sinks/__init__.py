"""Where judged messages go."""
