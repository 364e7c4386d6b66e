"""Joins the three processes into `load`, `connect` and the daemon. It may import every other package."""
