"""Private. A faster way to libjpeg-turbo's very pixels, for flawless baseline JPEGs.

Decoding is four fifths of a first epoch, and this takes about three fifths of simplejpeg's time. It judges nothing:
at anything unusual, in the header or the data, it declines and leaves the file to simplejpeg.
"""
