"""JPEG decoding: libjpeg-turbo, checks for damage, and a faster, bit-identical decoder for flawless baseline files.

Decoding is four fifths of a first epoch, and the kernel in `scan` takes about three fifths of simplejpeg's time. It
never rejects a file: at anything unusual, in the header or the data, it falls back to libjpeg-turbo.
"""
