// Stands in for node:test, whose hooks and reports differ from one version of node to the next.
const assert = require('node:assert');
const { AsyncLocalStorage } = require('node:async_hooks');

const { setTimeout, clearTimeout } = globalThis;
const HOOKS = ['before', 'after', 'beforeEach', 'afterEach'];

function call(work, context) {
  if (work.length < 2) return work.call(context, context);
  return new Promise((resolve, reject) => work.call(context, context, (error) => (error ? reject(error) : resolve())));
}

async function callWithin(milliseconds, work, context) {
  if (!Number.isFinite(milliseconds)) return call(work, context);
  let timer;
  const late = new Promise((_, reject) => {
    timer = setTimeout(() => reject(new Error(`the test timed out after ${milliseconds} ms`)), milliseconds);
  });
  return Promise.race([late, (async () => call(work, context))()]).finally(() => clearTimeout(timer));
}

exports.suites = function suites(results) {
  const enclosing = new AsyncLocalStorage();
  const ids = new Map();
  const root = group(null, '');
  const here = () => enclosing.getStore() ?? root;
  let unfinished = 0;

  function group(parent, name) {
    const path = parent?.id ? `${parent.id} > ${name}` : name;
    const nth = ids.set(path, (ids.get(path) ?? 0) + 1).get(path);
    const unit = { parent, name, id: nth > 1 ? `${path} (${nth})` : path };
    unit.queue = new Promise((open) => (unit.open = open));
    for (const hook of HOOKS) unit[hook] = [];
    return unit;
  }

  const inherited = (unit, hook) => (unit ? [...inherited(unit.parent, hook), ...unit[hook]] : []);

  async function runAll(hooks, unit) {
    for (const hook of hooks) await call(hook, contextOf(unit));
  }

  async function reportingErrors(unit, work) {
    try {
      await enclosing.run(unit, work);
    } catch (error) {
      results.fail(error, { test: unit.id ? unit : null });
    }
  }

  async function drain(unit) {
    unit.open();
    for (let last; last !== unit.queue;) await (last = unit.queue);
    await reportingErrors(unit, () => runAll(unit.after.splice(0), unit));
  }

  async function runTest(unit, work, { timeout }) {
    const outer = results.test;
    results.test = unit;
    results.emit({ start: unit.id });
    unit.open();
    await reportingErrors(unit, async () => {
      await runAll(inherited(unit.parent, 'beforeEach'), unit);
      await callWithin(timeout, work, contextOf(unit));
    });
    await drain(unit);
    await reportingErrors(unit, () => runAll(inherited(unit.parent, 'afterEach').reverse(), unit));
    unit.mock?.reset();
    if (unit.skipped || unit.asserted) results.record({ id: unit.id, outcome: unit.skipped ? 'skipped' : 'passed' });
    results.test = outer;
  }

  function register(parent, isSuite, args) {
    const work = args.find((arg) => typeof arg === 'function');
    const options = args.find((arg) => arg && typeof arg === 'object') ?? {};
    if (!work || options.skip || options.todo) return Promise.resolve();
    const unit = group(parent, args.find((arg) => typeof arg === 'string') || work.name || '<anonymous>');
    unit.isSuite = isSuite;
    const collected = isSuite && reportingErrors(unit, () => work.call(contextOf(unit), contextOf(unit)));
    unfinished++;
    parent.queue = parent.queue.then(async () => {
      for (const outer of [root, parent]) await reportingErrors(outer, () => runAll(outer.before.splice(0), outer));
      await collected;
      if (isSuite) await reportingErrors(unit, () => runAll(unit.before.splice(0), unit));
      await (isSuite ? drain(unit) : runTest(unit, work, options));
      unfinished--;
    });
    // A suite's tests wait for its body to end, so the body must not wait for them.
    return parent.isSuite ? Promise.resolve() : parent.queue;
  }

  function contextOf(unit) {
    const skip = () => void (unit.skipped = true);
    const context = {
      name: unit.name,
      fullName: unit.id,
      assert,
      skip,
      todo: skip,
      diagnostic() {},
      runOnly() {},
      test: (...args) => register(unit, false, args),
      get mock() {
        return (unit.mock ??= new (require('node:test').mock.constructor)());
      },
      ...Object.fromEntries(HOOKS.map((hook) => [hook, (work) => void unit[hook].push(work)])),
    };
    const refuse = (key) => results.unverified('missing_dependency', `the tests use t.${key}, which is not supported`);
    const lacks = ['plan', 'waitFor', 'signal', 'filePath'];
    return Object.defineProperties(context, Object.fromEntries(lacks.map((key) => [key, { get: () => refuse(key) }])));
  }

  function registrar(isSuite) {
    const add = (...args) => register(here(), isSuite, args);
    return Object.assign(add, { only: add, skip: async () => {}, todo: async () => {} });
  }

  const [test, describe] = [registrar(false), registrar(true)];
  Object.assign(test, { test, it: test, describe, suite: describe });
  for (const hook of HOOKS) test[hook] = (work) => void here()[hook].push(work);
  Object.defineProperty(test, 'mock', { get: () => require('node:test').mock });
  root.open();
  return { module: test, finish: () => drain(root), isFinished: () => unfinished === 0 };
};
