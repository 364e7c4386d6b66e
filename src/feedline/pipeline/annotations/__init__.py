"""Boxes, keypoints and instance masks: from the table's columns, through an image's geometry, into the batch."""
