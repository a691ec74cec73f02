"""Java sources that each box compiles when it starts.

CompileServer lasts as long as the box, and never runs what it compiles. It uses Compilation, Instrumenter, Audit and
the two detectors. Harness runs one job in a JVM of its own, with the other classes. Both speak through Wire.
"""
