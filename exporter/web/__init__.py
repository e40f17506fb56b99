"""HTTP. A request reads memory or the local store, and never touches PostgreSQL."""
