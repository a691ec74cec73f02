"""Java sources that each box compiles when it starts.

In the compile server, which lasts and never runs what it compiles:

    CompileServer, Build        javac, in memory
    Instrumenter                the calls to Probe that are added to the tests and the code
    Audit, Shadows, LookUps     what the code refers to, hides and hard-codes

In the JVM that runs one job:

    Harness, Steps, Suites      running a `main`, bare statements and JUnit classes
    JobLoader, Confinement      which classes are the code's, and what they may do
    Probe, Events               compared values, and what the judge is told

Both speak through Wire.
"""
