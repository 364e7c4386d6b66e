"""A supervisor on each node of a Ray cluster.

Ray only places and starts them. They then join like `feedline worker`, so no task or pixel passes through Ray.
"""
