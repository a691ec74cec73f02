// What crosses the bridge by name, what as a copy, and what as a handle.
const { types } = require('node:util');

const { getOwnPropertyDescriptor, getPrototypeOf, ownKeys } = Reflect;

// Each side has its own of these, so `instanceof Error` holds, and `callback.constructor` leads nowhere.
const INTRINSICS = new Map([
  ['undefined', undefined],
  ['NaN', NaN],
  ['Infinity', Infinity],
  ['-Infinity', -Infinity],
]);
const CLASSES = `Object Function Array Map Set WeakMap WeakSet Date RegExp Promise Number String Boolean Symbol BigInt
  Error TypeError RangeError SyntaxError ReferenceError EvalError URIError AggregateError`;
for (const name of CLASSES.split(/\s+/)) {
  INTRINSICS.set(name, globalThis[name]).set(`${name}.prototype`, globalThis[name].prototype);
}
for (const [name, owner] of [
  ['Symbol', Symbol],
  ['{}', Object.prototype],
  ['()', Function.prototype],
]) {
  for (const key of ownKeys(owner).filter((key) => !['caller', 'arguments', 'constructor'].includes(key))) {
    if (['symbol', 'function'].includes(typeof owner[key])) INTRINSICS.set(`${name}.${String(key)}`, owner[key]);
  }
}

function pairs(members, put) {
  for (let index = 0; index < members.length; index += 2) put(members[index], members[index + 1]);
}

const record = (make) => ({
  make,
  members: (object) => ownKeys(object).flatMap((key) => [key, object[key]]),
  fill(object, members) {
    ownKeys(object).forEach((key, index) => key === members[2 * index] || Reflect.deleteProperty(object, key));
    pairs(members, (key, value) => {
      if (Object.hasOwn(object, key)) object[key] = value;
      else Object.defineProperty(object, key, { value, writable: true, enumerable: true, configurable: true });
    });
  },
});
const list = (make, seed) => ({
  make,
  seed,
  members: (array) => Array.from(array),
  fill(array, members) {
    if (!seed) array.length = members.length;
    members.forEach((member, index) => (array[index] = member));
  },
});

// For each kind of copy: how to make an empty one from its seed, list its members, and fill it.
const COPIES = new Map(
  Object.entries({
    Object: record(() => ({})),
    bare: record(() => Object.create(null)),
    sparse: record(() => []),
    Array: list(() => []),
    Buffer: list(
      (length) => Buffer.alloc(length),
      (array) => array.length,
    ),
    Map: {
      make: () => new Map(),
      members: (map) => [...map].flat(),
      fill: (map, members) => (map.clear(), pairs(members, (key, value) => map.set(key, value))),
    },
    Set: {
      make: () => new Set(),
      members: (set) => [...set],
      fill: (set, members) => (set.clear(), members.forEach((member) => set.add(member))),
    },
    Date: { make: () => new Date(), members: (date) => [date.getTime()], fill: (date, [time]) => date.setTime(time) },
    RegExp: { ...record(([source, flags]) => new RegExp(source, flags)), seed: ({ source, flags }) => [source, flags] },
  }),
);
for (const item of 'Int8 Uint8 Uint8Clamped Int16 Uint16 Int32 Uint32 Float32 Float64 BigInt64 BigUint64'.split(' ')) {
  COPIES.set(
    `${item}Array`,
    list(
      (length) => new globalThis[`${item}Array`](length),
      (array) => array.length,
    ),
  );
}
const BY_PROTOTYPE = new Map([...COPIES.keys()].map((kind) => [globalThis[kind]?.prototype, kind])).set(null, 'bare');

// Comparing the properties of these would miss what they hold.
const hasSlots = (value) =>
  Array.isArray(value) ||
  ['Map', 'Set', 'Date', 'RegExp', 'NativeError', 'BoxedPrimitive', 'ArrayBufferView', 'AnyArrayBuffer'].some((name) =>
    types[`is${name}`](value),
  );

function isData(object, key) {
  const property = getOwnPropertyDescriptor(object, key);
  return property.enumerable && 'value' in property && typeof property.value !== 'function';
}

function kindOf(value) {
  if (typeof value !== 'object') return typeof value;
  if (types.isPromise(value)) return 'promise';
  const kind = types.isProxy(value) ? undefined : BY_PROTOTYPE.get(getPrototypeOf(value));
  if (kind === 'Object' || kind === 'bare') return ownKeys(value).every((key) => isData(value, key)) ? kind : 'handle';
  if (!hasSlots(value)) return 'handle';
  if (kind === 'Array' && Object.keys(value).length !== value.length) return 'sparse';
  return kind ?? 'opaque';
}

module.exports = { COPIES, INTRINSICS, kindOf };
