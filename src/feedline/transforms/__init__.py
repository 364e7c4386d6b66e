"""One file for each op, with its settings, its random draws and its work; and the handling of a user's own function.

A trainer imports these for their settings, so an op imports OpenCV or a kernel only in the method that needs it.
"""
