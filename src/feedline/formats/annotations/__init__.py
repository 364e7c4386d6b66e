"""Images with objects or masks: COCO, YOLO, Pascal VOC, and paired folders."""
