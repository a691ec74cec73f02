"""The reasons that may be kept where text may not.

What is kept is a line of this list, and never the reason itself, so one that quotes a prompt or a compiler cannot slip
through. In a line, # stands for a number, which is kept, and … for words, which are not.
"""

import re
from functools import cache
from typing import get_args

from passgate.reasons import Failure

WITHHELD = "…"
NO_EDIT = "the reply holds no edit"

_LINES = """\
# checks are already waiting
# jobs are already waiting for the sandbox: raise sandbox.pool
`…` is defined neither in the prompt nor in the reply
a block for … instead: aider may edit either
a box did not start…
a file in aider's chat is not UTF-8 text
a hunk fits … only loosely, and where aider puts it cannot be told
a passgate nearer the agent gates this request
a SEARCH/REPLACE block of the reply names no file
a side request, such as for a title or a summary
a test is broken…
aider's … edit format is not supported
aider's … is not the workspace's, so aider is working somewhere else
an edit makes … both a file and a folder
an edit names a file outside the workspace: …
before this task, …
cancelled: another attempt settled the request
cancelled: the client left
cancelled: the proxy shut down
cannot connect to …
each test passed in one of two runs, but neither run passed them all
every example in passgate.tests was left out (# in all)
git cannot list the files in …: see what `git status` says there
git ignores …, so an edit to it cannot be tested
git took over # s to list …: choose a smaller root
looking for tests broke…
no test command was found: give the route's workspace a `test`, or put one in …
no visible tests
only the agent's own shell reports success
ran out of memory…
status #: …
status 400: This model's maximum context length is # tokens…
status 403: this key may not use external models…
status 403: this route may not use external models…
status 503: … is at its concurrency…
the agent did not run the test command to its end
the agent does not say which of the route's roots it works in
the agent was asked to run the tests
the agent works in …, which is not a root of the route's workspace
the agent's shell ran no tests…
the agent's shell reports failures, which may be older than the task
the changed code was never built or loaded by the tests: …
the check broke…
the check, which follows the reply, has not ended
the code changed the tests
the code depends on chance or the clock, so its examples may be only illustrations
the code imports from the rest of its project
the code killed the process that runs its tests
the code needs … of the package sortedcontainers, which the sandbox lacks
the code uses `…`, and the sandbox has no files or network
the connection broke…
the files that aider pasted cannot be read
the function prints its answer, in a form that the statement leaves open
the function takes `…` as text, and the examples do not
the language …)
the limit on seconds was reached during the check
the machine was too busy to give the job its time
the messages do not fit the context of …
the model declined to answer
the policy asked for no attempt
the policy broke…
the program talks to a person, in words that the examples leave open
the program writes to a file that a contest site provides
the prompt says …
the provider failed…
the proxy cannot see the files
the proxy cannot see the files, and the agent offers no shell tool
the reply calls a tool
the reply changes part of the code, and does not give the whole of what is tested
the reply corrects one of the tests
the reply edits …, which is not a path in the workspace
the reply gives more than one version of …
the reply has a SEARCH/REPLACE block among other lines of code
the reply has edits inside <think>, which the client may or may not apply
the reply has more than # blocks and packages of Java
the reply has more than # files
the reply has no choices
the reply has no fenced block that is plainly …
the reply has no function to give the examples to
the reply has none of the tested code, and the request may not have asked for it
the reply has several choices
the reply holds no code
the reply holds no code, and the agent writes code through tools
the reply holds no edit
the reply is a question to the user
the reply is a tool call written as text
the reply is an edit to a file, not a whole program
the reply is longer than # characters
the reply is malformed…
the reply is not a JSON object
the reply is not a program that reads and prints, and the request may not ask for one
the reply is over # characters, too long to read edits from
the reply is TypeScript, which is not supported
the reply may edit files as it finishes, so its work was not yet there to test
the reply names a file outside the project: …
the reply names … as both a file and a folder
the reply names …, which is not in aider's chat: aider may drop the edits
the reply shows only a part of …, and how the client merges it cannot be told
the reply takes the tested code to exist already
the reply was cut off by the length limit
the reply writes its code with a shell command
the reply's code is inside something else, such as a page, a command or a sentence
the reply's code is inside something else, such as JSON or a shell command
the reply's code is inside something else, such as JSON, a class or a sentence
the reply's code is not JavaScript, and the tests are
the reply's code is not Python, and the tests are
the reply's code is not the Java that the tests call
the reply's diff copies a file, or changes a mode, a link or a binary file
the reply's diff has a quoted file name
the reply's diff has unusual line ends
the reply's edits are too many, or their files too large, to apply
the repository at … lacks some files of its last commit
the request asks for JSON
the request asks for several choices
the runner exited before it had finished
the runner stopped at a failure that is set aside, so some tests never ran
the runner's report cannot be read…
the sandbox image could not be built: …
the sandbox was closed
the stream broke…
the stream ended early
the task changed no file
the task added to the build's plugins, which would run while there is a network
the task is under way
the test command did not start…
The test command ended with status #…
the test command does not run the task's new tests: …
the test command may have stopped at an old failure, before …
the test command reported no tests…
the test run was ended early or its report was forged, so that it only seems to succeed
the tests could not be collected…
the tests did not finish…
the tests finished before this task, but now…
the tests import the tested code from a project that the reply adds to
the tests' results are over # MiB
the upstream would add every attempt to the stored conversation
the workspace has over # files or # MiB…
the workspace's root is not a folder that the proxy can see: …
there is no time to wait # s for …
there were no tests to run
This key has a budget in dollars, and … has no price.
This key has a budget, and the database that keeps it is away.
This key is limited to # requests a minute.
This key is limited to # tokens a minute.
this key may not use the route's workspace
This key's budget of …
This key's use is counted, and a reply that is written in the background cannot be.
timed out after # s
timed out: the server went silent
What is left of this key's budget is set aside for its calls under way.
too few tests are left to go by: …
with the task's own list of dependencies, …
where a fenced edit of the reply ends cannot be told
workspaces need git, to read .gitignore. On Debian: `apt install git`
… denies access
… function in the reply takes the examples' input
… is not an INI file: …
… is not JSON: …
… is not TOML: …
… is not UTF-8 text
… is not XML: …
… is not YAML: …
… is over # bytes, too large to edit
… is over # KiB
… rejects this request
… was cut off under the same length limit
… which the sandbox does not offer…
… which the sandbox lacks
…): let the proxy's user read it, or list it in .gitignore
….gitignore has a pattern that cannot be read
…: dependencies: the workspace has no …
"""
_LIMITS = ("seconds", "tokens", "usd", "joules")
_NUMBER = r"(\d[\d,]{0,10}(?:\.\d{1,6})?)"
# Longer than any line, so that a long reason costs no more than a short one.
_ENDS = 300


def without_text(reason: str | None, failure: str | None = None) -> str | None:
    """A reason that is not ours gives way to the kind of failure. Doing this twice changes nothing."""
    if reason is None:
        return None
    ends = reason if len(reason) <= 2 * _ENDS else reason[:_ENDS] + reason[-_ENDS:]
    for line, pattern in _patterns():
        if found := pattern.fullmatch(ends):
            return line.replace("#", "{}").format(*found.groups())
    return f"{failure}: {WITHHELD}" if failure else WITHHELD


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    lines = [*_LINES.splitlines(), *(f"{failure}: …" for failure in get_args(Failure))]
    lines += [f"the limit on {name} {what}" for name in _LIMITS for what in ("was reached", "leaves no room…")]
    lines.sort(key=lambda line: (line.startswith("…"), "…" in line, -len(line)))  # the most telling first
    return [(line, re.compile(re.escape(line).replace(r"\#", _NUMBER).replace("…", ".*"), re.DOTALL)) for line in lines]
