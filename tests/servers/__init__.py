"""Loopback stand-ins for a web server, S3, GCS and the Hub. Each is a context manager, and none needs pytest."""
