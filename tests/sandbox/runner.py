"""A small language for these tests. This file runs inside the box.

`code` runs in a child process, as a candidate does. The one test passes if it raises nothing, and its
`actual` is the JSON of what it left in `answer`. `judge` runs in the judge itself.
"""

import json
import os

BOX = os.urandom(8).hex()


def warm():
    pass


def run(payload, report):
    if "judge" in payload:
        exec(payload["judge"], {**globals(), "report": report})
        return
    report({"expect": ["only"]})
    report({"start": "only", "input": "the code"})
    reading, writing = os.pipe()
    if os.fork() == 0:
        try:
            scope = {**globals()}
            exec(payload["code"], scope)
            result = {"outcome": "passed", "actual": json.dumps(scope.get("answer"))}
        except BaseException as error:
            result = {"outcome": "failed", "failure": "runtime", "trace": repr(error)}
        os.write(writing, json.dumps(result).encode())
        os._exit(0)
    os.close(writing)
    result = json.loads(os.read(reading, 65536) or '{"outcome": "failed", "failure": "runtime"}')
    report({"result": {"id": "only", **result}})
