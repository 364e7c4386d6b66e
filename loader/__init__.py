"""The process that decides which worker makes which batch. It imports neither client nor worker."""
