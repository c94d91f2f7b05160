// A node:test reporter that writes the same events as our pytest plugin.
import { relative } from "node:path";
import { fileURLToPath } from "node:url";

const MAX_TEXT = 20000;
const line = (event, id, text = "") =>
  JSON.stringify({ event, id, text: text.slice(0, MAX_TEXT) }) + "\n";
const local = (file) => relative(".", file.startsWith("file:") ? fileURLToPath(file) : file);

export default async function* (events) {
  yield line("loaded") + line("session");
  const titles = []; // of the running test and those around it
  const stderr = new Map();
  let home = ""; // the outermost test's file, since a helper elsewhere may define its subtests
  for await (const { type, data } of events) {
    if (type === "test:stderr") {
      const file = local(data.file);
      stderr.set(file, ((stderr.get(file) ?? "") + data.message).slice(-MAX_TEXT));
    } else if (type === "test:start") {
      titles.length = data.nesting;
      titles.push(data.name);
      if (data.nesting === 0) home = local(data.file ?? data.name);
    } else if (type === "test:pass" || type === "test:fail") {
      const id = [home, ...titles.slice(0, data.nesting), data.name].join("::");
      const error = data.details?.error;
      const why = String(error?.cause?.stack ?? error?.message ?? "");
      if (data.nesting === 0 && local(data.name) === home) {
        // The file itself: it defined no test, or its process ended badly.
        if (error) yield line("uncollected", home, stderr.get(home) ?? why);
      } else if (data.skip !== undefined || data.todo !== undefined) {
        yield line("skipped", id, typeof data.skip === "string" ? data.skip : "");
      } else if (data.details?.type !== "suite") {
        yield error ? line("failed", id, why) : line("passed", id);
      } else if (error && error.failureType !== "subtestsFailed") {
        yield line("uncollected", id, why);
      }
    }
  }
  yield line("finished");
}
