// Keeps count of what ran, and words each result.
const { AssertionError } = require('node:assert');
const { writeSync } = require('node:fs');
const { show } = require('./show');

const { stringify } = JSON;
const exit = process.reallyExit.bind(process);
const MAX_TEXT = 2000;
const MAX_FRAMES = 4;

// Errors that another attempt would not fix, each with its reason code.
const UNVERIFIABLE = [
  ['missing_dependency', /Cannot find (?:module|package) '([^./][^']*)'/, 'the package $1 is not in the sandbox'],
  [
    'missing_dependency',
    /\b(document|window|localStorage|sessionStorage|navigator|DOMParser|XMLHttpRequest|HTML\w*Element) is not defined/,
    'the code needs a browser, for $1',
  ],
  [
    'needs_outside_access',
    /\b(ENOTFOUND|EAI_AGAIN|ENETUNREACH|EROFS|fetch failed)\b/,
    'the sandbox has no network or files ($1)',
  ],
  [
    'missing_dependency',
    new RegExp(
      '(\\.to(?:Sorted|Reversed|Spliced|WellFormed)|\\.with|\\.isWellFormed|(?:Object|Map)\\.groupBy|\\.withResolvers' +
        '|Array\\.fromAsync|Promise\\.try|RegExp\\.escape|\\.(?:union|intersection|difference|isSubsetOf|isSupersetOf)' +
        '|\\.partialDeepStrictEqual|mock\\.module|(?:keys|values|entries)\\(\\.\\.\\.\\)\\.\\w+|\\b(?:crypto|Iterator))' +
        ' is not (?:a function|defined)',
    ),
    `$1 may need a later node than the sandbox's ${process.version}`,
    parseInt(process.versions.node) < 24,
  ],
];
// Tests from a prompt were written for the user's project.
const PROJECT = [/(\S+ is not defined|Cannot find module '[^']*'|ENOENT[^\n]*)/, 'this needs more of the project: $1'];

function attempt(work, otherwise) {
  try {
    return work();
  } catch {
    return otherwise;
  }
}

exports.Results = class Results {
  #outcomes = new Map();
  #reported = new Set();
  failure = null;
  test = null; // the node:test test that is running. Outside one, each assertion is a test
  assertion = null; // the assertion whose arguments are being worked out
  lastCall = null;
  sources = new Map();

  constructor(descriptor, job) {
    Object.assign(this, { descriptor, job });
  }

  emit(event) {
    const bytes = Buffer.from(`${stringify(event, (_, v) => (typeof v === 'string' ? v.slice(0, MAX_TEXT) : v))}\n`);
    for (let sent = 0; sent < bytes.length;) sent += writeSync(this.descriptor, bytes, sent);
  }

  end(how, reason, code) {
    try {
      this.emit({ end: how, reason, reason_code: code });
    } finally {
      exit(0);
    }
  }

  unverified(code, reason) {
    this.end('unverified', reason, code);
  }

  get anyPassed() {
    return [...this.#outcomes.values()].includes('passed');
  }

  begin(assertion) {
    this.assertion = assertion;
    if (!assertion.begun) this.emit({ start: this.test?.id ?? assertion.id, input: assertion.input });
    assertion.begun = true;
  }

  pass(assertion, test) {
    this.assertion = null;
    assertion.ran = true;
    if (test) test.asserted = true;
    else this.record({ id: assertion.id, outcome: 'passed', input: assertion.input });
  }

  record(result) {
    if ([result.outcome, 'failed'].includes(this.#outcomes.get(result.id))) return;
    this.#outcomes.set(result.id, result.outcome);
    this.emit({ expect: [result.id] });
    this.emit({ result });
  }

  fail(error, { assertion = this.assertion, test = this.test, id = 'the tests' } = {}) {
    this.assertion = null;
    if (this.#reported.has(error) && this.failure) return;
    if (Object(error) === error) this.#reported.add(error);
    // The error may be the code's, and do anything when it is touched.
    const isAssertion = attempt(() => error instanceof AssertionError, false);
    const text = attempt(() => (error instanceof Error ? `${error.name}: ${error.message}` : show(error)), 'an error');
    const thrown = () => (error.actual instanceof Error ? String(error.actual) : '');
    this.#endIfUnverifiable(isAssertion ? attempt(thrown, '') : text);
    this.missesName ||= / is not defined$/.test(text);
    const failure = isAssertion ? 'wrong_answer' : 'runtime';
    this.failure ??= failure;
    this.record({
      id: test?.id ?? assertion?.id ?? id,
      outcome: 'failed',
      failure,
      input: this.#input(assertion),
      ...(isAssertion ? attempt(() => compared(error, assertion), {}) : { actual: text }),
      trace: [...attempt(() => this.#frames(error.stack), []), text].join('\n'),
    });
  }

  #endIfUnverifiable(text) {
    const causes = [...UNVERIFIABLE, ['missing_dependency', ...PROJECT, this.job.fromPrompt]];
    for (const [code, pattern, template, applies = true] of causes) {
      const match = applies && pattern.exec(text.slice(0, MAX_TEXT));
      const reason = match && template.replace('$1', () => match[1]);
      if (reason) this.unverified(code, reason);
    }
  }

  // With the real arguments, where the test's own text does not show them.
  #input(assertion) {
    const tight = (text) => text.replace(/[\s'"`]/g, '');
    const call = this.lastCall;
    if (!assertion || !call || tight(assertion.input).includes(tight(call))) return assertion?.input ?? call;
    return `${assertion.input}, after ${call}`;
  }

  #frames(stack) {
    const places = [...stack.slice(0, 10_000).matchAll(/^ +at (?:.*[ (])?(\S+):(\d+):\d+\)?$/gm)];
    return places
      .filter(([, file]) => this.sources.has(file))
      .slice(0, MAX_FRAMES)
      .reverse()
      .map(
        ([, file, line]) => `${file}:${line}: ${this.sources.get(file).split('\n')[line - 1]?.trim().slice(0, 200)}`,
      );
  }
};

function compared({ actual, expected, operator }, assertion) {
  if (assertion?.sides.length) return { actual: show(assertion.sides[0]), expected: show(assertion.sides[1]) };
  if (/^(?:throws|rejects)$/.test(operator)) {
    const got = actual === undefined ? 'no error' : String(actual);
    return { expected: expected === undefined ? 'an error' : show(expected), actual: got };
  }
  if (assertion?.checksTruth) return { expected: 'true', actual: show(actual) };
  if (operator === 'fail') return {};
  return { expected: `${/^(?:not|doesNot|!)/.test(operator) ? 'not ' : ''}${show(expected)}`, actual: show(actual) };
}
