"""Tables and their indexes, in one database."""
