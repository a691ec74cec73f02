const events = require("./events.cjs");

const OUTCOMES = { passed: "passed", failed: "failed" };

module.exports = class Reporter {
  jasmineStarted() {
    this.write = events.open();
  }

  specDone({ fullName, description, filename, status, failedExpectations }) {
    const trace = failedExpectations.map(events.trace).join("\n");
    this.write({ id: fullName, name: description, file: filename, outcome: OUTCOMES[status] ?? "skipped", trace });
  }

  jasmineDone() {
    this.write({ complete: true });
  }
};
