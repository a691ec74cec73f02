// Lets each process use the other's functions, instances and promises. An operator never crosses, so an object
// is never shown the value that it is compared with.
const { inspect } = require('node:util');
const { show } = require('./show');
const { Values } = require('./values');
const { Wire } = require('./wire');

const MAX_COST = 4e7; // a few seconds' worth
const WRITES = ['set', 'defineProperty', 'deleteProperty'];
const FIELDS = ['value', 'get', 'set', 'writable', 'enumerable', 'configurable'];

const flatten = (property) => FIELDS.filter((field) => field in property).flatMap((field) => [field, property[field]]);
const unflatten = (flat) => Object.fromEntries(flat.flatMap((field, at) => (at % 2 ? [] : [[field, flat[at + 1]]])));

// What may be done to a lent value. Each gives a list.
const OPERATIONS = new Map(
  Object.entries({
    apply: (target, self, ...args) => [Reflect.apply(target, self, args)],
    construct: (target, subclass, ...args) => [Reflect.construct(target, args, subclass)],
    defineProperty: (target, key, ...flat) => [Reflect.defineProperty(target, key, unflatten(flat))],
    getOwnPropertyDescriptor: (target, key) => flatten(Reflect.getOwnPropertyDescriptor(target, key) ?? {}),
    ownKeys: Reflect.ownKeys,
    show: (target) => [show(target)],
  }),
);
const FORWARDED = ['get', 'set', 'has', 'deleteProperty', 'getPrototypeOf'];
for (const op of FORWARDED) OPERATIONS.set(op, (...args) => [Reflect[op](...args)]);

class Bridge {
  unsettled = new Map(); // from the counterpart of a promise to the means of settling it
  mayCallBack = false; // whether the other side may still send a message of its own

  // The tests' side is `guarded`. `services` are the calls that need no handle. `halt` does not return.
  constructor({ data, wakeup, guarded, services, halt }) {
    Object.assign(this, { guarded, halt });
    this.services = new Map(Object.entries({ ...services, settle: (...args) => this.#settle(...args) }));
    this.values = new Values(guarded ? 1 : -1, this);
    this.wire = new Wire(data, wakeup, this);
  }

  ask(op, ...args) {
    const [threw, count, ...values] = this.#haltOnError(() => this.wire.ask(op, this.values.pack(args)));
    if (this.guarded && this.values.cost > MAX_COST) this.halt('bridge', 'too much passes between them');
    if (threw) throw values[0];
    return values.slice(0, count);
  }

  unpack(body) {
    return this.#haltOnError(() => this.values.unpack(body));
  }

  answer(op, body) {
    const args = this.unpack(body);
    const perform = this.services.get(op) ?? this.#operation(op, args);
    let [threw, values] = [false];
    try {
      values = perform(...args) ?? [];
    } catch (error) {
      [threw, values] = [true, [error]];
    }
    // The arguments go back too, with whatever was done to them.
    return this.#haltOnError(() => this.values.pack([threw, values.length, ...values, ...args.filter(isObject)]));
  }

  // A fault of the bridge must never look like an exception of the code's, which a test may be expecting.
  #haltOnError(work) {
    try {
      return work();
    } catch {
      return this.halt('bridge', 'a value could not be carried');
    }
  }

  #operation(op, [target, key, , receiver]) {
    if (!OPERATIONS.has(op) || !this.values.isLent(target)) this.halt('tampered', 'the code forged a message');
    if (this.guarded) {
      const isShared = (each) =>
        this.values.isLent(each) && (typeof each === 'function' || Object.hasOwn(each, 'constructor'));
      const isRead = op === 'get' || op === 'getOwnPropertyDescriptor';
      if (isRead && typeof key !== 'string' && typeof key !== 'symbol')
        this.halt('tampered', 'the code forged a message');
      if (isRead && typeof target === 'function' && (key === 'caller' || key === 'arguments')) {
        return () => (op === 'get' ? [null] : flatten({ value: null })); // they lead up the tests' stack
      }
      if (WRITES.includes(op) && (isShared(target) || isShared(receiver))) {
        this.halt('bridge', 'the code changes a function or a class of the tests');
      }
    }
    return OPERATIONS.get(op);
  }

  lend(value, kind) {
    if (this.guarded && (value === globalThis || value === process))
      this.halt('bridge', "the code is given the tests' globals");
    this.mayCallBack ||= this.guarded;
    if (kind === 'promise') {
      value.then(
        (result) => this.ask('settle', value, true, result),
        (error) => this.ask('settle', value, false, error),
      );
    }
    return kind === 'symbol' ? value.description : null;
  }

  borrow(kind, seed) {
    if (kind === 'symbol') return Symbol(seed);
    if (kind !== 'promise') return this.#handle(kind);
    let settlers;
    const counterpart = new Promise((...both) => (settlers = both));
    counterpart.catch(() => {}); // its owner may have handled it
    this.unsettled.set(counterpart, settlers);
    this.mayCallBack = true;
    return counterpart;
  }

  #settle(counterpart, kept, value) {
    this.unsettled.get(counterpart)?.[kept ? 0 : 1](value);
    this.unsettled.delete(counterpart);
  }

  #handle(kind) {
    const ask = (op, ...args) => this.ask(op, handle, ...args);
    const refuse = (what) => () => this.halt('bridge', `${what} on the other side`);
    const placeholder = kind === 'function' ? function () {}.bind() : {};
    placeholder[inspect.custom] = () => String(ask('show')[0]);
    const handle = new Proxy(placeholder, {
      ...Object.fromEntries(FORWARDED.map((op) => [op, (_, ...args) => ask(op, ...args)[0]])),
      apply: (_, self, args) => {
        this.onCall?.(handle, args);
        return ask('apply', self, ...args)[0];
      },
      construct: (_, args, subclass) => ask('construct', subclass, ...args)[0],
      defineProperty: (_, key, property) => ask('defineProperty', key, ...flatten(property))[0],
      getOwnPropertyDescriptor(_, key) {
        const flat = ask('getOwnPropertyDescriptor', key);
        return flat.length ? { ...unflatten(flat), configurable: true } : undefined;
      },
      ownKeys: kind === 'opaque' ? refuse('a built-in object is looked into') : () => ask('ownKeys'),
      isExtensible: refuse('an object is checked for being frozen'),
      preventExtensions: refuse('an object is frozen'),
      setPrototypeOf: refuse('a prototype is replaced'),
    });
    return handle;
  }
}

const isObject = (value) => typeof value === 'object' && value !== null;

module.exports = { Bridge };
