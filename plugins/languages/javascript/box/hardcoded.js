// Recognises code that computes nothing, and only looks up the examples that it was called with.
const COMPUTES = /^(?:For|While|DoWhile|Update|Class|Spread|Await|Yield)/;
const LOOKS_UP = /^(?:stringify|join|toString|String|get|has|Map|Error)$/;

const words = (text) => text.match(/[\p{L}\p{N}_]+/gu) ?? [];

// `calls` holds the printed arguments of each distinct call.
exports.isHardcoded = function isHardcoded(source, calls) {
  const { nodes, variables } = source;
  const computes = ({ type, operator, callee, left, right }) =>
    COMPUTES.test(type) ||
    (type === 'BinaryExpression' && !/^[=!]==?$/.test(operator) && ![left, right].some(({ value }) => value === ',')) ||
    (callee && !LOOKS_UP.test(callee.name ?? callee.property?.name));
  if (!calls.some((call) => words(call).length) || nodes.some(computes)) return false;

  const isParameter = (node) => node.parent.params?.includes(node);
  const parameters = new Set(variables.filter(isParameter).map(({ name }) => name));
  if (!variables.some((node) => parameters.has(node.name) && !isParameter(node))) {
    return nodes.some(({ type, parent }) => type === 'Literal' && /^(?:Return|Arrow)/.test(parent.type));
  }
  const literals = nodes.filter(
    ({ type, parent }) => /^(?:Literal|TemplateElement)$/.test(type) || parent?.type === 'Property',
  );
  const known = new Set(literals.flatMap((node) => words(source.textOf(node))));
  const entries = nodes.filter(({ type, test, elements }) => type === 'Property' || test || elements?.length === 2);
  const looksUp =
    entries.length > 0 && nodes.filter(({ type }) => /^(?:Property|SwitchCase)$/.test(type)).length <= calls.length + 2;
  return looksUp && calls.every((call) => words(call).every((word) => known.has(word)));
};
