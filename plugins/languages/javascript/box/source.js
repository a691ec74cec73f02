// Rewrites a script or an ES module as the body of a function. Every line keeps its number.
const acorn = require('internal/deps/acorn/acorn/dist/acorn');

const { stringify } = JSON;
// Which early errors matter is left to V8.
const Parser = acorn.Parser.extend(
  (Base) =>
    class extends Base {
      raiseRecoverable() {}
    },
);
const OPTIONS = { ecmaVersion: 'latest', locations: true, preserveParens: true, allowHashBang: true };
for (const allowed of ['ImportExportEverywhere', 'AwaitOutsideFunction', 'ReturnOutsideFunction']) {
  OPTIONS[`allow${allowed}`] = true;
}

const isFunction = (node) => /Function/.test(node.type);
const rootOf = (node) => (node.object || node.callee ? rootOf(node.object ?? node.callee) : node);
const isRequire = (node) => node?.callee?.name === 'require' && typeof node.arguments[0]?.value === 'string';

function boundBy(node) {
  if (node?.type === 'Identifier') return [node.name];
  const inner = node?.declarations ?? node?.properties ?? node?.elements;
  return node ? (inner ?? [node.id ?? node.value ?? node.left ?? node.argument]).flatMap(boundBy) : [];
}

class Source {
  #edits = [];
  #imports = '';
  nodes = []; // parents first, each with its `parent`
  declared = new Set();
  exposed = new Map(); // from a name that others may use to the variable that has it
  imported = new Map(); // from a variable to the module that it came from

  constructor(name, text) {
    Object.assign(this, { name, text, program: Parser.parse(text, OPTIONS) });
    for (const pending = [this.program]; pending.length;) {
      const node = pending.pop();
      const children = Object.values(node)
        .flat()
        .filter((child) => child instanceof acorn.Node && child !== node.parent);
      for (const child of new Set(children.reverse())) pending.push(Object.assign(child, { parent: node }));
      this.nodes.push(node);
    }
    const isLabel = (node) => [node.parent.property, node.parent.key].includes(node) && !node.parent.computed;
    const isVariable = (node) => node.type === 'Identifier' && (!isLabel(node) || node.parent.shorthand);
    this.variables = this.nodes.filter(isVariable);
    this.called = new Set(this.variables.filter((node) => node.parent.callee === node).map((node) => node.name));
    this.program.body.forEach((statement) => this.#readStatement(statement));
    for (const node of this.nodes) {
      if (node.type === 'ImportExpression') this.replace(node.start, node.start + 'import'.length, '__passgate.load');
      if (node.meta?.name === 'import') this.replace(node.start, node.end, '__passgate.meta');
    }
  }

  textOf(node) {
    return this.text.slice(node.start, node.end);
  }

  replace(start, end, text) {
    this.#edits.push({ start, end, text: text + this.text.slice(start, end).replace(/[^\n]/g, '') });
  }

  // Wrap outer nodes before inner ones.
  wrap(node, before, after) {
    this.#edits.unshift({ start: node.end, end: node.end, text: after });
    this.#edits.push({ start: node.start, end: node.start, text: before });
  }

  // For `modules.run`.
  rewritten() {
    let [body, at] = ['', 0];
    for (const { start, end, text } of this.#edits.sort((a, b) => a.start - b.start || a.end - b.end)) {
      body += this.text.slice(at, start) + text;
      at = end;
    }
    body = (body + this.text.slice(at)).replace(/^#!/, '//');
    const isStrict = this.program.body.some(
      (node) => /^(Im|Ex)port/.test(node.type) || node.directive === 'use strict',
    );
    const awaits = this.nodes.some(
      (node) => (node.type === 'AwaitExpression' || node.await) && !within(node, isFunction),
    );
    const getters = [...this.exposed].map(([name, variable]) => `get ${stringify(name)}() { return ${variable}; }`);
    const prelude = `${isStrict ? '"use strict";' : ''} __passgate.expose({ ${getters} }); ${this.#imports}`;
    return `return ${awaits ? 'async ' : ''}function () { ${prelude}${body}\n}`;
  }

  #readStatement(statement) {
    const { type, start, end, declaration, specifiers, source } = statement;
    if (type === 'ImportDeclaration') {
      this.#readImport(statement);
    } else if (type === 'ExportDefaultDeclaration' && !(declaration.id && /Declaration/.test(declaration.type))) {
      this.replace(start, declaration.start, 'var __default = ');
      this.replace(end, end, ';');
      this.exposed.set('default', '__default');
    } else if (declaration) {
      this.replace(start, declaration.start, '');
      this.#readStatement(declaration);
      if (type === 'ExportDefaultDeclaration') this.exposed.set('default', declaration.id.name);
    } else if (type.startsWith('Export')) {
      this.replace(start, end, ';');
      for (const { exported, local } of specifiers ?? []) {
        const from = source && `__passgate.names(${source.raw}).`;
        this.exposed.set(exported.name ?? exported.value, `${from ?? ''}${local.name}`);
      }
    } else if (type.endsWith('Declaration')) {
      (statement.declarations ?? [statement]).forEach((each) => this.#readDeclaration(each));
    }
  }

  #readDeclaration({ id, init }) {
    const required = [init, init?.object].find(isRequire);
    for (const name of boundBy(id)) {
      this.declared.add(name);
      if (required) this.imported.set(name, required.arguments[0].value);
      else this.exposed.set(name, name);
    }
    if (required) {
      const from = required.arguments[0].raw;
      const isWhole = required === init && id.name;
      this.replace(required.start, required.end, isWhole ? this.#whole(from, id.name) : `__passgate.names(${from})`);
    }
  }

  #readImport({ start, end, specifiers, source }) {
    this.replace(start, end, ';');
    const names = `__passgate.names(${source.raw})`;
    this.#imports += `${names};`;
    for (const { type, local, imported } of specifiers) {
      const key = type === 'ImportDefaultSpecifier' ? 'default' : imported?.name;
      const value = key === 'default' ? this.#whole(source.raw, local.name) : key ? `${names}.${key}` : names;
      this.#imports += `const ${local.name} = ${value};`;
      this.declared.add(local.name);
      this.imported.set(local.name, source.value);
    }
  }

  #whole(from, name) {
    return `__passgate.whole(${from}, "${name}", ${this.called.has(name)})`;
  }
}

function within(node, test) {
  let outer = node.parent;
  while (outer && !test(outer)) outer = outer.parent;
  return outer;
}

module.exports = { Source, isFunction, rootOf, within };
