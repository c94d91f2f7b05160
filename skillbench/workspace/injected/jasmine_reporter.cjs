// A Jasmine reporter that prints TAP.
module.exports = class {
  constructor() {
    this.count = 0;
  }
  point(name, failures, directive = "") {
    const title = name.replace(/\s+/g, " ").replace(/[\\#]/g, "\\$&");
    const why = failures.map((each) => `${each.message}\n${each.stack || ""}`).join("\n");
    const line = `${failures.length ? "not ok" : "ok"} ${++this.count} - ${title}${directive}`;
    process.stdout.write(`\n${line}\n${why.replace(/^/gm, "  ")}\n`);
  }
  specDone({ fullName, status, failedExpectations }) {
    this.point(fullName, failedExpectations, /passed|failed/.test(status) ? "" : " # SKIP");
  }
  suiteDone({ fullName = "(outside any test)", failedExpectations }) {
    if (failedExpectations.length) this.point(fullName, failedExpectations);
  }
  jasmineDone(result) {
    this.suiteDone(result);
    process.stdout.write(`1..${this.count}\n`);
  }
};
