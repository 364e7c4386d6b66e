"""The process behind `load()`."""

from feedline.service.daemon import serve_parent

if __name__ == "__main__":
    serve_parent()
