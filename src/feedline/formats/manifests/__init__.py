"""The parts of reading a table of paths and labels, which manifests, Udacity logs and data frames share."""
