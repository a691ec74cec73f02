// Prints a value on one short line. util.inspect misnames plain objects once the intrinsics are frozen.
const { inspect, types } = require('node:util');

const MAX_DEPTH = 6;

// `members` bounds the work. A handle is printed by its owner, unless `locally`.
exports.show = function show(root, { members = 200, locally = false } = {}) {
  function list(items, each, [open, close]) {
    const shown = [];
    for (const item of items) {
      shown.push(members-- > 0 ? each(item) : '...');
      if (members < 0) break;
    }
    return `${open}${shown.join(', ')}${close}`;
  }

  function print(value, depth) {
    if (types.isProxy(value)) return locally ? '...' : inspect(value, { breakLength: Infinity });
    if (typeof value === 'function') return value.name || 'a function';
    if (Object(value) !== value) return inspect(value, { breakLength: Infinity, maxStringLength: 1000 });
    if (types.isDate(value)) return `Date(${value.toJSON()})`;
    if (types.isNativeError(value) || types.isRegExp(value)) return String(value);
    if (depth > MAX_DEPTH) return '...';
    const inner = (member) => print(member, depth + 1);
    const name = (value.constructor?.name ?? 'Object').replace(/^(?:Object|Array)$/, '');
    const around = (open, close) => [name ? `${name} ${open}` : open, close];
    if (Array.isArray(value) || types.isTypedArray(value)) return list(value, inner, around('[', ']'));
    if (types.isSet(value)) return list(value, inner, around('{', '}'));
    if (types.isMap(value)) return list(value, (pair) => pair.map(inner).join(' => '), around('{', '}'));
    const field = (key) => `${/^[\w$]+$/.test(key) ? key : inner(key)}: ${inner(value[key])}`;
    return list(Object.keys(value), field, around('{', '}'));
  }

  return print(root, 0);
};
