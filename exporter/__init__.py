"""pgstrobe: a PostgreSQL exporter for the person on call."""

__version__ = "0.1.0"
