"""A real service with planted causes of slow requests, and its load."""
