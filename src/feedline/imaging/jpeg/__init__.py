"""JPEG decoding: libjpeg-turbo, checks for damage, and a faster way to its very pixels for flawless baseline files.

Decoding is four fifths of a first epoch, and the kernel in `scan` takes about three fifths of simplejpeg's time. It
judges nothing: at anything unusual, in the header or the data, it declines and leaves the file to libjpeg-turbo.
"""
