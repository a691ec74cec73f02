// Finds the assertions in the tests, and rewrites them to say when they run and what they compare.
const { isFunction, rootOf, within } = require('./source');

const FRAMEWORK = /^(?:test|it|describe|suite)$/;
const CONDITIONAL = /^(?:IfStatement|CatchClause|SwitchCase|ConditionalExpression|LogicalExpression)$/;

const isSkipped = ({ type, callee, arguments: args }) =>
  type === 'CallExpression' &&
  (/^(?:skip|todo)$/.test(callee.property?.name) ||
    args.some((arg) => arg.properties?.some(({ key, value }) => /^(?:skip|todo)$/.test(key?.name) && value.value)));

// Why these tests cannot be run here, if they cannot.
function unsupportedFramework(source) {
  const isFree = (name) => source.called.has(name) && !source.declared.has(name);
  const registers = ({ callee, arguments: args }) =>
    FRAMEWORK.test(callee?.name) && isFree(callee.name) && args.length > 1 && isFunction(args.at(-1));
  const imported = [...source.imported.values()].find((name) => /^(?:vitest|mocha|chai|ava|tape|@jest)\b/.test(name));
  if (imported || isFree('expect') || source.nodes.some(registers)) {
    return `the tests are for ${imported ?? 'Jest, Mocha or Vitest'}, and only node:test and assert are supported`;
  }
}

function instrument(source) {
  const names = new Set(['assert']);
  for (const [name, from] of source.imported) if (/^(?:node:)?assert\b/.test(from)) names.add(name);
  const uses = new Map();
  for (const { name } of source.variables) uses.set(name, (uses.get(name) ?? 0) + 1);
  const isUnused = (node) =>
    isFunction(node) && uses.get((node.id ?? node.parent.id)?.name) === 1 && !node.parent.callee;
  const assertions = [];

  // One statement that fails does not stop the next.
  for (const statement of source.program.body.filter(({ type }) => !type.endsWith('Declaration'))) {
    source.wrap(statement, 'try { ', `} catch (error) { __passgate.caught(error, ${statement.loc.start.line}); }`);
  }
  for (const node of source.nodes) {
    const { type, callee, id, init } = node;
    if (type === 'VariableDeclarator' && init && !init.callee && names.has(rootOf(init).name)) {
      for (const alias of id.properties?.map(({ value }) => value) ?? [id]) names.add(alias?.name ?? 'assert');
    }
    if (type !== 'CallExpression' || callee.object?.callee || within(node, (outer) => outer.isAssertion)) continue;
    if (names.has(rootOf(callee).name) || [callee, callee.object].some((each) => each?.property?.name === 'assert')) {
      node.isAssertion = true;
      const neverHolds = /\bfail$/.test(source.textOf(callee)) || node.arguments[0]?.value === false;
      const mayNotRun = (outer) => CONDITIONAL.test(outer.type) || isSkipped(outer) || isUnused(outer);
      const mustRun = !neverHolds && !within(node, mayNotRun);
      assertions.push({ ...rewrite(source, node, assertions.length), mustRun });
    }
  }
  const perLine = new Map();
  for (const assertion of assertions) {
    const nth = perLine.set(assertion.line, (perLine.get(assertion.line) ?? 0) + 1).get(assertion.line);
    assertion.id = nth > 1 ? `line ${assertion.line} (${nth})` : `line ${assertion.line}`;
  }
  return assertions;
}

function rewrite(source, node, number) {
  const {
    callee,
    arguments: [first],
  } = node;
  const name = source.textOf(callee);
  const opening = `__passgate.assertion(${number}, `;
  if (name === 'console.assert') source.replace(callee.start, callee.end, `${opening}__passgate.ok)`);
  else source.wrap(callee, opening, ')');

  const checksTruth = /(?:^|\.)(?:assert|ok)$/.test(name);
  let subject = first;
  if (checksTruth && /^===?$/.test(first?.operator)) {
    const sides = first.left.type === 'Literal' ? [first.right, first.left] : [first.left, first.right];
    sides.forEach((side, at) => source.wrap(side, `__passgate.side(${number}, ${at}, `, ')'));
    [subject] = sides;
  }
  const isEquality = subject !== first || /^(?!.*\bnot).*equal$/i.test(name);
  return {
    line: node.loc.start.line,
    checksTruth,
    input: source.textOf(isEquality && subject ? subject : node),
    sides: [],
  };
}

module.exports = { unsupportedFramework, instrument };
