// Writes a runner's results as they come, so that a run which is cut short shows as such.
const { openSync, writeSync } = require("fs");
const stringify = JSON.stringify; // tests may mock it

const RUNNERS_OWN_FRAME = /^\s+at (?:.*\(?node:|.*\/node_modules\/|new Promise)/;

exports.open = () => {
  if (!process.env.PASSGATE_REPORTS) return () => {};
  const file = openSync(`${process.env.PASSGATE_REPORTS}/node-${process.pid}-${Date.now()}.jsonl`, "a");
  return (event) => writeSync(file, `${stringify(event)}\n`);
};

exports.trace = (error) => {
  if (!error) return "";
  const [message, stack] = [String(error.message ?? ""), String(error.stack ?? error.message ?? error)];
  const text = stack.includes(message.slice(0, 200)) ? stack : `${message}\n${stack}`;
  return text.split("\n").filter((line) => !RUNNERS_OWN_FRAME.test(line)).join("\n");
};
