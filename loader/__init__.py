"""The daemon, which decides who makes which batch. It imports neither client nor worker."""
