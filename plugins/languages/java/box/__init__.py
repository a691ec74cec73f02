"""The Java runner. It runs in the box, on the image's own python3, and drives the classes in `jvm`."""
