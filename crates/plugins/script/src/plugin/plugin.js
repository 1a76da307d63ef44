// Hosts one plugin. Its functions stay here, and dsh calls them by the id of their registration.
({ ask, compile, encode, explain, importModule, request, toolbox, withhold }) => {
  const callbacks = new Map();
  const provided = new Map();
  /** What to undo at the end of this activation. */
  const cleanups = new Set();
  let lastId = 0;
  let plugin;

  function expect(condition, message) {
    if (!condition) throw new TypeError(message);
  }

  const isFunction = (value) => typeof value === "function";

  /** Registers something with dsh, and gives the function that takes it back. */
  function register(entry, callback) {
    const id = ++lastId;
    ask({ register: { id, entry } });
    callbacks.set(id, callback);
    return () => void (callbacks.delete(id) && ask({ release: id }));
  }

  /** Reports the failure of work that nobody waits for. */
  async function detached(work) {
    try {
      await work();
    } catch (error) {
      ask({ uncaught: explain(error) });
    }
  }

  function declaration(tool) {
    expect(isFunction(tool?.execute), "a tool needs an `execute` function");
    const { name, description, parameters, output } = tool;
    return { name, description, parameters, outputSchema: output?.schema };
  }

  function defineTool(tool) {
    ask({ checkTool: declaration(tool) });
    return tool;
  }

  function registerTool(tool) {
    return register({ tool: declaration(tool) }, async ({ args, call, names, sessionId, cwd }) => {
      const tools = toolbox(names, (asked) => ({ callTool: { call, asked } }));
      const value = (await tool.execute(args, { tools, sessionId, cwd })) ?? null;
      const rendered = await tool.output?.render?.(args, value);
      return { value, text: Array.isArray(rendered) ? rendered.map((block) => block.text).join("\n") : rendered };
    });
  }

  function on(event, listener) {
    expect(isFunction(listener), "on() takes an event's name and a function");
    // The second argument is the `next` of middleware. dsh always goes on, so it does nothing.
    return register({ listener: event }, (payload) => listener(payload, () => {}));
  }

  function provide(name, service) {
    expect(Object(service) === service, "provide() takes a name and an object");
    const face = { methods: {}, values: {} };
    for (let layer = service; layer && layer !== Object.prototype; layer = Object.getPrototypeOf(layer)) {
      for (const key of Object.getOwnPropertyNames(layer).filter((key) => key !== "constructor")) {
        if (isFunction(service[key])) face.methods[key] = service[key].constructor.name === "AsyncFunction";
        else face.values[key] = service[key];
      }
    }
    const json = encode(face);
    const invoke = ({ method, args }) => service[method](...JSON.parse(args));
    // The text is kept so that dsh's copy of it counts against the script's memory.
    const release = register({ service: { name, face: json } }, Object.assign(invoke, { json }));
    provided.set(name, service);
    return () => (provided.delete(name), release());
  }

  /** Another plugin's service. It lives in another engine, so its methods take and give JSON. */
  function remote(service) {
    const face = JSON.parse(ask({ findService: service }));
    if (!face) return undefined;
    const stub = (method, send) => (...args) => send({ invoke: { service, method, args: encode(args) } });
    const methods = Object.entries(face.methods).map(([name, isAsync]) => [name, stub(name, isAsync ? request : ask)]);
    return Object.freeze({ ...face.values, ...Object.fromEntries(methods) });
  }

  function startTimer(callback, ms, repeat) {
    expect(isFunction(callback) && ms >= 0, "a timer takes a function and a number of milliseconds");
    const release = register({ timer: { ms: Math.ceil(ms), repeat } }, () => {
      if (!repeat) release();
      return detached(callback);
    });
    return release;
  }

  const timer = {
    timeout: (callback, ms) =>
      isFunction(callback) ? startTimer(callback, ms, false) : new Promise((wake) => startTimer(wake, callback, false)),
    interval: (callback, ms) => startTimer(callback, ms, true),
    debounce(callback, ms) {
      let cancel;
      return (...args) => {
        cancel?.();
        cancel = timer.timeout(() => callback(...args), ms);
      };
    },
    throttle(callback, ms) {
      let next = 0;
      return (...args) => {
        if (Date.now() < next) return;
        next = Date.now() + ms;
        return callback(...args);
      };
    },
  };

  const builtIn = {
    __proto__: null,
    timer,
    tools: {
      register: registerTool,
      schemas: () => ask("listTools"),
      get: (name) => ask("listTools").find((tool) => tool.name === name),
    },
    systemPrompt: {
      section: (section) => register({ section }),
      context: (context) => register({ context }),
    },
  };

  function effect(setup) {
    const cleanup = setup();
    const undo = async () => cleanups.delete(undo) && (await cleanup)?.();
    cleanups.add(undo);
    return undo;
  }

  function once(event, listener) {
    const release = on(event, (...args) => (release(), listener(...args)));
    return release;
  }

  function context() {
    const get = (name) => builtIn[name] ?? provided.get(name) ?? remote(name);
    const notify = (text) => void ask({ notify: String(text) });
    const injected = Object.fromEntries(plugin.inject.map((name) => [name, get(name)]));
    return Object.freeze({ ...injected, ...builtIn, ...timer, effect, get, notify, on, once, provide });
  }

  globalThis.harness = Object.freeze({ defineTool, registerTool: (_ctx, tool) => registerTool(tool) });
  const useTools = "a tool's execute(args, { tools }) can call the agent's tools";
  withhold({ require: useTools, fetch: useTools, setTimeout: "use ctx.timeout", setInterval: "use ctx.interval" });

  /** A function that evaluates the source: a function's body, or a module if it is a file that exports. */
  function prepare({ name, code }) {
    try {
      return compile(name, code);
    } catch (error) {
      if (!name.endsWith(".js") || !/(^|[;}])\s*export\b/m.test(code)) throw error;
      return () => importModule(name, code).then((exports) => exports.default ?? exports);
    }
  }

  return {
    check: (source) => void prepare(source),
    async load(source) {
      const given = await prepare(source)();
      const apply = isFunction(given) ? given : given?.apply?.bind(given);
      expect(apply, "the code must return a plugin: a function of ctx, or { inject, apply(ctx) }");
      plugin = { apply, inject: given.inject ?? [] };
      expect(Array.isArray(plugin.inject), "`inject` is an array of service names");
      return plugin.inject.filter((name) => !builtIn[name]);
    },
    async apply(config) {
      const cleanup = await plugin.apply(context(), config ?? {});
      if (isFunction(cleanup)) effect(() => cleanup);
    },
    async dispose() {
      callbacks.clear();
      provided.clear();
      for (const undo of [...cleanups].reverse()) await detached(undo);
    },
    invoke: ({ id, payload }) => callbacks.get(id)?.(payload),
    observe: ({ id, payload }) => detached(() => callbacks.get(id)?.(payload)),
  };
}
