// Runs one `workflow` script, and gives its return value as indented JSON.
({ ask, compile, encode, explain, request, withhold }) => {
  const MAX_ITEMS = 4096;
  let current;

  /** Ends the whole run. No `catch` in the script can stop that. */
  const fail = (code, message) => ask({ fail: { code, message } });

  function checkList(caller, items) {
    if (!Array.isArray(items)) fail("INVALID_ARGUMENT", `${caller}() takes an array`);
    if (items.length > MAX_ITEMS) fail("ITEM_CAP", `${caller}() takes at most ${MAX_ITEMS} items`);
  }

  function checkFunctions(values, advice) {
    if (!values.every((value) => typeof value === "function")) fail("INVALID_ARGUMENT", advice);
  }

  async function orNull(work) {
    try {
      return (await work()) ?? null;
    } catch (error) {
      return ask({ threw: explain(error) });
    }
  }

  Object.assign(globalThis, {
    log: console.log,
    phase(title) {
      current = String(title);
      console.log(`# ${current}`);
    },
    agent(prompt, options = {}) {
      if (typeof prompt !== "string" || !prompt.trim()) fail("INVALID_ARGUMENT", "agent() needs a prompt");
      if (Object(options) !== options) fail("INVALID_ARGUMENT", "agent() takes its options as an object");
      const start = async () => request({ agent: { prompt, options: encode({ phase: current, ...options }) } });
      return start().catch((error) => fail("INVALID_ARGUMENT", `agent(): ${error.message}`));
    },
    parallel(thunks) {
      checkList("parallel", thunks);
      checkFunctions(thunks, "parallel() takes functions, as in parallel([() => agent(...)])");
      return Promise.all(thunks.map(orNull));
    },
    pipeline(items, ...stages) {
      checkList("pipeline", items);
      checkFunctions(stages, "pipeline() takes its items, then one function for each stage");
      const carry = async (item, index) => {
        let value = item;
        for (const stage of stages) value = await stage(value, item, index);
        return value;
      };
      return Promise.all(items.map((item, index) => orNull(() => carry(item, index))));
    },
  });
  const advice = "have an agent() do it";
  withhold({ require: advice, fetch: advice, setTimeout: advice, setInterval: advice });

  return {
    async run({ script, args }) {
      globalThis.args = args ?? {};
      return encode((await compile("script", script)()) ?? null, 2);
    },
  };
}
