"""Reference images and labels."""
