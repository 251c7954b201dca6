"""Selectors, classifiers and nested validation."""
