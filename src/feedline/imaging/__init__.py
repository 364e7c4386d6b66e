"""Image decoders and compiled kernels. They work on bytes and arrays, with no files, sockets or threads."""
