// Runs rewritten sources, and links their imports. A reply's names can be imported whether or not it exports them.
const { createRequire } = require('node:module');
const { posix: path } = require('node:path');
const { compileFunction } = require('node:vm');

// From a folder that cannot be written to, nor can any above it.
const installed = createRequire('/usr/lib/passgate.js');
const isOwn = (specifier) => /^(?:[./]|solution$)/.test(specifier);
const stem = (file) => path.normalize(file).replace(/(?:\/index)?(?:\.[cm]?js)?$/, '');

const compile = (name, body, parameters = []) => compileFunction(body, parameters, { filename: name });

// `own(specifier)` gives a table of the reply's names, and `other(specifier)` any other module.
function run(name, body, { own, other, missing = () => {}, module = { exports: {} }, hooks = {}, globals = {} }) {
  function names(specifier) {
    if (!isOwn(specifier)) return other(specifier);
    const table = own(specifier);
    const isOptional = (key) => typeof key === 'symbol' || ['then', 'default', '__esModule'].includes(key);
    return new Proxy(table, { get: (_, key) => (key in table || isOptional(key) ? table[key] : missing(key)) });
  }
  function whole(specifier, variable, isCalled) {
    if (!isOwn(specifier)) return other(specifier);
    const table = own(specifier);
    const main = table.default;
    if (typeof main === 'function') return main;
    return isCalled || (main === undefined && variable in table)
      ? names(specifier)[variable]
      : (main ?? names(specifier));
  }
  const load = async (from) => (isOwn(from) ? names(from) : { ...other(from), default: other(from) });
  const file = path.resolve(name);
  const scope = {
    __passgate: { expose() {}, names, whole, load, meta: { url: `file://${file}` }, ...hooks },
    require: Object.assign((specifier) => whole(specifier), { main: hooks.assertion ? module : {} }),
    module,
    exports: module.exports,
    __filename: file,
    __dirname: path.dirname(file),
    ...globals,
  };
  return compile(name, body, Object.keys(scope))(...Object.values(scope)).call(module.exports);
}

// `files` holds [name, body] for each, the main one last. Gives a table of names for each file, and one for all.
async function loadReply(files) {
  const modules = new Map();
  const before = new Set(Object.keys(globalThis));

  function load([name, body]) {
    if (modules.has(name)) return modules.get(name);
    const module = { exports: {}, exposed: {} };
    modules.set(name, Object.assign(module, { firstExports: module.exports }));
    function own(specifier) {
      // The main file has lost its name, so the others mean it by any that is unknown.
      const file = find(files, specifier, name) ?? (name === files.at(-1)[0] ? null : files.at(-1));
      if (!file) throw new Error(`Cannot find module '${specifier}'`);
      return tableOf([load(file)]);
    }
    module.ran = run(name, body, { own, other: installed, module, hooks: { expose: (all) => (module.exposed = all) } });
    return module;
  }

  for (const file of files) await load(file).ran;
  const added = Object.keys(globalThis).filter((name) => !before.has(name)); // reading the others would load them
  const implicit = Object.fromEntries(added.map((name) => [name, globalThis[name]]));
  const inOrder = files.map(load);
  return [...inOrder.map((module) => tableOf([module])), tableOf([{ exposed: implicit }, ...inOrder])];
}

function find(files, specifier, from) {
  const wanted = stem(path.join(path.dirname(from), specifier));
  const others = files.filter(([name]) => name !== from);
  return (
    others.find(([name]) => stem(name) === wanted) ??
    others.find(([name]) => path.basename(stem(name)) === path.basename(wanted))
  );
}

function tableOf(modules) {
  const table = Object.create(null);
  const add = (name, get) => Object.defineProperty(table, name, { get, enumerable: true, configurable: true });
  for (const { exposed, exports, firstExports } of modules) {
    for (const holder of [exposed, exposed.default, exports].filter((each) => Object(each) === each)) {
      for (const name of Object.keys(holder)) add(name, () => holder[name]);
    }
    if (exports !== firstExports) add('default', () => exports);
  }
  return table;
}

module.exports = { compile, find, installed, loadReply, run };
