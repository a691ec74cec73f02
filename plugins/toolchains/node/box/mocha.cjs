const events = require("./events.cjs");

module.exports = function Reporter(runner) {
  const write = events.open();
  const tell = (outcome) => (test, error) =>
    write({ id: [test.file, test.fullTitle()].filter(Boolean).join(" > "), name: test.title, file: test.file, outcome, trace: events.trace(error) });
  runner.on("start", () => runner.suite.bail?.(false));
  runner.on("pass", tell("passed"));
  runner.on("pending", tell("skipped"));
  runner.on("fail", tell("failed"));
  runner.on("end", () => write({ complete: !runner._abort && !(runner.failures && runner._opts?.bail) }));
};
