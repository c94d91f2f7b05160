// A Mocha reporter that writes the same events as our pytest plugin.
//
// Mocha loads the files that the project's command names, since any of them may set up the others.
// This then drops the tests in those that were not asked for.
const { appendFileSync, readFileSync } = require("fs");
const { basename, join, relative } = require("path");

const MAX_TEXT = 20000;
const { report, folder, files } = JSON.parse(readFileSync(join(__dirname, "mocha.json"), "utf8"));
const stringify = JSON.stringify; // before any test can replace it
const write = (event, id, text = "") =>
  appendFileSync(report, stringify({ event, id, text: text.slice(0, MAX_TEXT) }) + "\n");
const stem = (file) => basename(file).replace(/\.\w+$/, ""); // which a compiled copy shares

module.exports = function (runner) {
  const stems = new Set(files.map(stem));
  const isWanted = ({ file }) => !files.length || !file || stems.has(stem(file));
  // The outermost group's file, since a helper elsewhere may define its tests.
  const fileOf = (test) => (test.parent && !test.parent.root ? fileOf(test.parent) : test.file);
  const titles = (test) => (test.root ? [] : [...(test.parent ? titles(test.parent) : []), test.title]);
  const idOf = (test) => [relative(folder, fileOf(test) || folder), ...titles(test)].join("::");
  const goOn = (suite) => (suite.bail(false), suite.suites.forEach(goOn));

  const root = runner.suite;
  root.suites = root.suites.filter(isWanted);
  root.tests = root.tests.filter(isWanted);
  goOn(root);
  write("loaded");
  write("session");
  runner.on("test", (test) => write("start", idOf(test)));
  runner.on("test end", () => write("end"));
  runner.on("pass", (test) => write("passed", idOf(test)));
  runner.on("pending", (test) => write("skipped", idOf(test)));
  runner.on("fail", (test, error) => {
    let why = String((error && (error.stack || error.message)) || error);
    if (error && error.message && !why.includes(error.message)) why = `${error.message}\n${why}`;
    if (test.type === "test") return write("failed", idOf(test), why);
    // A hook, or an error outside any test. What is left of its group will not run.
    const group = test.parent && !test.parent.root ? idOf(test.parent) : "";
    const current = test.ctx && test.ctx.currentTest;
    if (current && current.type === "test") write("failed", idOf(current), why);
    write("uncollected", group, why);
  });
  runner.on("end", () => write("finished"));
};
