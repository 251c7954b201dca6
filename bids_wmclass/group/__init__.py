"""The cohort, its feature sets, the analyses and their outputs."""
