"""Prompts and code that several files of tests use."""


def js(code, tag="js"):
    return f"```{tag}\n{code}\n```\n"


ADD = "function add(a, b) {\n  return a + b;\n}"
BUGGY = ADD.replace("+", "-")
FIVE = "assert.strictEqual(add(2, 3), 5);"
ASK = f"Write a JavaScript function add.\n{js(FIVE)}"
FILE = f"import test from 'node:test';\nimport {{ add }} from './add.js';\n\ntest('adds', () => {{\n  {FIVE}\n}});"
