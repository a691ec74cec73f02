"""The Java runner. It lives in the box, on the image's own python3, and drives the classes in `jvm`.

runner      the entry: one job from start to verdict
jdk         where the JDK is, and how its two JVMs are started
compiler    the compile server, a helper that lasts as long as the box
blame       whose fault a compile error is
failures    from a thrown exception to a test's result
wire        messages to and from a JVM
"""
