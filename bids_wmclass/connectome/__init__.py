"""Tracking, networks and graph measures, on arrays."""
