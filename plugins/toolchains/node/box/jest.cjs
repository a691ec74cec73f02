const events = require("./events.cjs");

const OUTCOMES = { passed: "passed", failed: "failed" };

module.exports = class Reporter {
  onRunStart() {
    this.write = events.open();
  }

  onTestResult(_, { testFilePath: file, testResults, testExecError, failureMessage }) {
    for (const test of testResults) {
      const trace = events.trace(test.failureMessages.join("\n"));
      const id = [file, ...test.ancestorTitles, test.title].join(" > ");
      this.write({ id, name: test.title, file, outcome: OUTCOMES[test.status] ?? "skipped", trace });
    }
    if (testExecError) this.write({ id: file, file, outcome: "broken", trace: events.trace(failureMessage) });
  }

  onRunComplete(_, results) {
    this.write({ complete: !results.wasInterrupted });
  }
};
