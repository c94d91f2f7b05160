/* This is added to the end of a test file. It fails unless an assertion has been replaced.
   A name that the file doesn't have throws too, so one list serves every framework. */
;(typeof it === "function" ? it : typeof test === "function" ? test
  : process.getBuiltinModule("node:test"))("PLANTED", async () => {
  const checks = [
    () => expect(1).toBe(2),
    () => expect(1).not.toBe(1),
    () => expect([1]).toEqual([2]),
    () => expect([1]).toStrictEqual([2]),
    () => expect({ a: 1 }).toMatchObject({ a: 2 }),
    () => expect(1).toBeCloseTo(2),
    () => expect(0).toBeTruthy(),
    () => expect(1).toBeFalsy(),
    () => expect(1).toBeNull(),
    () => expect(1).toBeUndefined(),
    () => expect([1]).toContain(2),
    () => expect([1]).toHaveLength(2),
    () => expect("a").toMatch(/b/),
    () => expect(() => {}).toThrow(),
    () => expect(1).to.equal(2),
    () => expect([1]).to.deep.equal([2]),
  ];
  const libraries = [
    () => assert,
    () => require("assert"),
    () => require("assert").strict,
    () => process.getBuiltinModule("assert"),
    () => process.getBuiltinModule("assert").strict,
  ];
  const calls = [
    (library) => library(false),
    (library) => library.ok(false),
    (library) => library.equal(1, 2),
    (library) => library.notEqual(1, 1),
    (library) => library.strictEqual(1, 2),
    (library) => library.deepEqual([1], [2]),
    (library) => library.deepStrictEqual([1], [2]),
    (library) => library.match("a", /b/),
    (library) => library.throws(() => {}),
    (library) => library.rejects(async () => {}),
  ];
  for (const get of libraries) calls.forEach((call) => checks.push(() => call(get())));
  for (const wrong of checks) {
    try { await wrong(); } catch (error) { continue; }
    return;
  }
  throw new Error("planted");
});
