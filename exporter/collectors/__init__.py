"""Rows to series: one generic collector for catalog SQL, and the few that need memory."""
