// Runs one `run_code` program, and gives its return value as text.
({ compile, encode, toolbox, withhold }) => ({
  async run({ code, names }) {
    globalThis.tools = toolbox(names, (call) => ({ call }));
    const [useTools, sleep] = ["reach files and the network through `tools`", "to wait, run `sleep` in the shell"];
    withhold({ require: useTools, fetch: useTools, setTimeout: sleep, setInterval: sleep });
    const value = await compile("code", code)();
    return typeof value === "string" ? value : encode(value, 2);
  },
})
