"""Seeded generation of labeled pairs of sharp and degraded text crops."""
