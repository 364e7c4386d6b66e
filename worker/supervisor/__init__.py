"""Starts a host's workers, replaces those that die or hang, and joins them to a daemon."""
