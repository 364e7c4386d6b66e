"""The formats of robot learning. Each reads its episodes in place, and `episodes.py` makes a catalog of them."""
