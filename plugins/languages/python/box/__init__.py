"""The Python runner. It lives in the box, on the image's own python3, and imports nothing else of ours.

The tests run in the judge and the candidate in a child process, with a bridge between them.

    runner                      the entry: one job from start to verdict
    session, suites, examples   running the cases
    leetcode, answers           a problem's examples: making the calls, and comparing in the judge
    programs                    running the code as a program, on an example's input
    survey, scope, assertions   what the tests say, which names they see, and what they asserted
    triage, packages            whose fault an exception is
    child, loading              the candidate's process
    bridge, values, handles     calls and values between the two processes
    guard, probes, sealing      the judge's end of the bridge, which trusts nothing
    solo                        a second opinion with no bridge, which can never give `passed`
    hardcoded                   the flag for code that only looks up the examples
"""
