// One job: load the reply, run the tests against it, and say how it ended.
const assert = require('node:assert');
const { Bridge } = require('./bridge');
const { isHardcoded } = require('./hardcoded');
const modules = require('./modules');
const { show } = require('./show');
const { unsupportedFramework, instrument } = require('./assertions');
const { Source } = require('./source');
const { suites } = require('./suites');

const { setInterval } = globalThis;
const ASSERTIONS = new Set([assert, assert.strict].flatMap((each) => [each, ...Object.values(each)]));
const BUILT_IN = new Set(Object.getOwnPropertyNames(globalThis));
const RUNS_CODE = /^(?:node:)?(?:vm|module|child_process|worker_threads|cluster|inspector|repl)\b/;
// How long a finished run waits for the code's timers, which may repeat for ever.
const POLL_MILLISECONDS = 500;
const MAX_RECORDED_CALLS = 200;

class Session {
  #names = new Map(); // of the code's functions
  #calls = new Set();
  #awaited = 0;
  #isUsed = false;
  #isOver = false;
  #idleAt = -1;

  constructor(job, results) {
    Object.assign(this, { job, results, suites: suites(results) });
  }

  async run(isBridged) {
    const { job, results } = this;
    process.chdir(job.folder);
    results.emit({ expect: [] }); // from here on, a silent end is the code's doing
    this.tests = this.#read('tests.js', job.tests, 'unverified', (source) => (this.assertions = instrument(source)));
    const foreign = unsupportedFramework(this.tests);
    if (foreign) results.unverified('missing_dependency', foreign);
    this.reply = [...Object.entries(job.files), ['solution.js', job.code]].map((file) =>
      this.#read(...file, 'compile'),
    );
    this.files = this.reply.map(({ name, body }) => [name, body]);

    process.on('uncaughtException', (error) => results.fail(error));
    process.on('beforeExit', () => this.#onIdle()).on('exit', (status) => this.#conclude(status));
    this.tables = await (isBridged
      ? this.#loadBridged()
      : modules.loadReply(this.files).catch((error) => this.#crash(error)));
    this.#offerBareNames();
    try {
      await modules.run(this.tests.name, this.tests.body, this.#testEnvironment());
    } catch (error) {
      results.fail(error);
    }
    await this.suites.finish();
    this.#isOver = true;
    if (!isBridged) this.#pollUntilDone();
  }

  #read(name, text, ending, prepare) {
    this.results.sources.set(name, text);
    try {
      const source = new Source(name, text);
      prepare?.(source);
      source.body = source.rewritten();
      modules.compile(name, source.body);
      return source;
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      const line = error.loc?.line ?? /^.*:(\d+)\n/.exec(error.stack)?.[1];
      const message = error.message.replace(/ \(\d+:\d+\)$/, '');
      const place = line ? `${name}:${line}: ${text.split('\n')[line - 1]?.trim() || 'the end of the file'}` : name;
      return this.results.end(ending, `SyntaxError: ${message}, at ${place}`, 'broken_test');
    }
  }

  #loadBridged() {
    const { results } = this;
    return new Promise((resolve) => {
      const services = {
        loaded: (...tables) => resolve(tables),
        crashed: (error) => this.#crash(error),
        patched: () => results.end('tampered', 'the code replaces a function that tests check with'),
        giveUp: (reason) => results.end('bridge', String(reason)),
        idle: (answered) => {
          this.#idleAt = answered;
          this.bridge.wire.wakeup.unref();
        },
      };
      this.bridge = new Bridge({ data: 4, wakeup: 5, guarded: true, services, halt: (...why) => results.end(...why) });
      this.bridge.onCall = (callee, args) => this.#noteCall(callee, args);
      this.bridge.wire.wakeup.unref();
      this.bridge.ask('load', this.job.folder, this.files);
    });
  }

  #crash(error) {
    this.results.fail(error, { id: 'the code' });
    this.results.end(this.results.failure);
  }

  #noteCall(callee, args) {
    if (!this.#names.has(callee)) return;
    const shown = args.map((arg) => show(arg, { members: 20, locally: true })).join(', ');
    this.results.lastCall = `${this.#names.get(callee)}(${shown.slice(0, 500)})`;
    if (this.#calls.size < MAX_RECORDED_CALLS) this.#calls.add(shown);
  }

  // The tests' own view of a table of the code's names.
  #view(table) {
    const view = Object.create(null);
    for (const name of Object.keys(table)) {
      let kept;
      const get = () => {
        this.#isUsed = true;
        const value = kept ?? table[name];
        if (typeof value === 'function') this.#names.set((kept = value), name === 'default' ? value.name : name);
        return value;
      };
      Object.defineProperty(view, name, { get, enumerable: true, configurable: true });
    }
    return view;
  }

  #offerBareNames() {
    this.names = this.#view(this.tables.at(-1));
    for (const name of new Set(this.tests.variables.map((node) => node.name))) {
      if (!(name in this.names) || this.tests.declared.has(name) || name === 'assert') continue;
      if (BUILT_IN.has(name))
        this.results.unverified('ambiguous_tests', `the tests may mean the code's ${name}, or the built-in one`);
      Object.defineProperty(globalThis, name, { get: () => this.names[name], set() {} });
    }
  }

  #testEnvironment() {
    const { results, assertions } = this;
    return {
      globals: { assert },
      own: (specifier) => {
        const index = this.files.indexOf(modules.find(this.files, specifier, 'tests.js'));
        return index < 0 ? this.names : this.#view(this.tables[index]);
      },
      other: (specifier) => {
        if (specifier === 'node:test') return this.suites.module;
        if (this.bridge && RUNS_CODE.test(specifier)) results.end('bridge', `they use ${specifier}`);
        try {
          return modules.installed(specifier);
        } catch {
          const reason = `the tests need the package ${specifier}, which is not in the sandbox`;
          return results.unverified('missing_dependency', reason);
        }
      },
      missing: (name) => this.#crash(new ReferenceError(`${name} is not defined`)),
      hooks: {
        ok: assert.ok, // console.assert would only print
        assertion: (number, check) => this.#instrumented(assertions[number], check),
        side: (number, index, value) => (assertions[number].sides[index] = value),
        caught: (error, line) => results.fail(error, { id: `line ${line}`, test: null }),
      },
    };
  }

  // A failed assertion counts even if its error is caught, whether by the tests or by the code.
  #instrumented(assertion, check) {
    const { results } = this;
    const { test } = results;
    results.begin(assertion);
    const pass = () => ASSERTIONS.has(check) && results.pass(assertion, test);
    const fail = (error) => {
      results.fail(error, { assertion, test });
      throw error;
    };
    return (...args) => {
      let outcome;
      try {
        outcome = check(...args);
      } catch (error) {
        fail(error);
      }
      if (!(outcome instanceof Promise)) return void pass();
      this.#awaited++;
      return outcome.finally(() => this.#awaited--).then(pass, fail);
    };
  }

  get #isWaiting() {
    return !this.#isOver || this.#awaited > 0 || !this.suites.isFinished();
  }

  // The tests have nothing left to do, unless the code calls them.
  #onIdle() {
    const { bridge } = this;
    if (!bridge || this.#idleAt === bridge.wire.asked) return this.#conclude(process.exitCode, true);
    if (!this.#isWaiting && !bridge.mayCallBack) return this.#conclude(process.exitCode);
    this.#pollUntilDone();
    bridge.ask('notifyWhenIdle');
    bridge.wire.wakeup.ref();
  }

  #pollUntilDone() {
    const isDone = () => !this.#isWaiting && !this.bridge?.unsettled.size && (this.results.failure || !this.#notRun());
    setInterval(() => isDone() && this.#conclude(process.exitCode), POLL_MILLISECONDS).unref();
  }

  #notRun() {
    return this.assertions.find((assertion) => assertion.mustRun && !assertion.ran);
  }

  #conclude(status, isStuck) {
    const { results } = this;
    const unfinished = (reason) => results.unverified('tests_unfinished', reason);
    const notRun = (reason) => results.unverified('tests_not_run', reason);
    if (isStuck && this.#isWaiting && !results.failure) {
      const where = results.test?.id ?? results.assertion?.input;
      results.end('timeout', `${where ? `${where}: ` : ''}a promise never settled, or a callback was never called`);
    }
    if (!this.#isUsed && !results.missesName) results.unverified('change_not_tested', 'the tests never used the code');
    if (results.failure) results.end(results.failure);
    if (status) results.end('wrong_answer', `the tests exited with status ${status}`);
    if (this.#awaited || !this.suites.isFinished()) unfinished('the tests exited before they had finished');
    if (this.#notRun()) notRun(`the assertion on line ${this.#notRun().line} of the tests never ran`);
    if (!results.anyPassed) notRun('no assertion ran');
    if (this.bridge?.unsettled.size) unfinished('a promise of the code never settled, so a test may not have run');
    if (this.reply.length === 1 && isHardcoded(this.reply[0], [...this.#calls])) results.emit({ flag: 'hardcoded' });
    results.end('passed');
  }
}

exports.judge = (job, results, isBridged) => new Session(job, results).run(isBridged);
