"""Private. Bytes to pixels: decoders and kernels, with no files, sockets or threads."""
