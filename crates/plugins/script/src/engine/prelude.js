// What every script stands on. `glue` gets the helpers at the end and returns dsh's entry points.
// None of this is a security boundary: dsh checks every request again.
(native, glue) => {
  const MAX_UNANSWERED = 8192;
  const { parse, stringify } = JSON;

  /** An error whose code and message reach dsh as they are. */
  class Fault extends Error {
    constructor(code, message) {
      super(message);
      this.code = code;
    }
  }

  /** JSON text. A value that would silently turn into something else is refused. */
  function encode(value, indent) {
    const check = (key, it) => {
      const type = typeof it;
      if (type === "string") return it.toWellFormed();
      if (type === "boolean" || Number.isFinite(it)) return it;
      const lossy = [Map, Set, Promise, RegExp].find((kind) => it instanceof kind)?.name;
      const what = lossy ?? (["function", "symbol", "bigint"].includes(type) ? type : null);
      if (what || type === "number") {
        const place = key === "" || key === "Ok" ? "it is" : `\`${key}\` holds`;
        throw new TypeError(`${place} ${what ? `a ${what}` : it}`);
      }
      return it instanceof Error ? String(it) : it;
    };
    try {
      return stringify(value, check, indent);
    } catch (error) {
      throw error instanceof TypeError ? new Fault("invalid-output", `not JSON: ${error.message}`) : error;
    }
  }

  /** Any value as text, for a log. */
  function show(value) {
    if (value instanceof Error) return explain(value);
    if (typeof value !== "object" || value instanceof RegExp) return String(value);
    const loosen = (_, it) => {
      if (it instanceof Map || it instanceof Set) return [...it];
      return typeof it === "bigint" || it instanceof Error || it instanceof Promise ? String(it) : it;
    };
    try {
      return stringify(value, loosen);
    } catch {
      return "[circular]";
    }
  }

  /** An error with the script's own nearest frames. */
  function explain(error) {
    // QuickJS throws null when it has no memory left to build an error in.
    if (error === null) return "InternalError: out of memory";
    if (!(error instanceof Error)) return show(error);
    const frames = String(error.stack ?? "")
      .split("\n")
      .filter((frame) => /:\d+:\d+\)?$/.test(frame) && !frame.includes("<dsh>"))
      .map((frame) => frame.replace(/:\d+(\)?)$/, "$1").replace(/<anonymous> \((.*)\)/, "$1"));
    return [error instanceof Fault ? error.message : String(error), ...new Set(frames)].slice(0, 6).join("\n");
  }

  function unwrap(json) {
    const { Ok, Err } = parse(json);
    if (Err) throw new Fault(Err.code, Err.message);
    return Ok;
  }

  /** Asks dsh, and blocks until it answers. */
  const ask = (request) => unwrap(native.ask(encode(request)));

  const unanswered = new Map();
  let lastId = 0;

  /** Asks dsh, and gives a promise. */
  async function request(what) {
    if (unanswered.size >= MAX_UNANSWERED) throw new RangeError(`more than ${MAX_UNANSWERED} calls are waiting`);
    const [id, text] = [++lastId, encode(what)];
    // The text is kept so that dsh's copy of it counts against the script's memory.
    const answer = new Promise((resolve) => unanswered.set(id, { resolve, text }));
    native.start(id, text);
    return unwrap(await answer);
  }

  /** The async function whose body is `source`. */
  function compile(name, source) {
    try {
      return native.script(name, `(async function () {${source}\n})`);
    } catch (error) {
      throw new Fault("syntax", `${explain(error)}\nWrite plain JavaScript, with no types, import or export.`);
    }
  }

  async function importModule(name, source) {
    const [exports, evaluated] = native.module(name, source);
    await evaluated;
    return exports;
  }

  class ToolCallError extends Error {
    name = "ToolCallError";

    constructor(toolName, { code, message }) {
      super(message);
      Object.assign(this, { toolName, code });
    }
  }

  /** The `tools` object. A name that is not in `names` is still sent, and dsh says what is wrong. */
  function toolbox(names, wrap) {
    const method = (name) => async (args) => {
      // Made now, while the caller's line is still on the stack.
      const { stack } = new Error();
      try {
        return await request(wrap({ name, arguments: encode(args ?? {}) }));
      } catch (error) {
        throw Object.assign(new ToolCallError(name, error), { stack });
      }
    };
    return new Proxy(Object.fromEntries(names.map((name) => [name, method(name)])), {
      get: (known, name) => known[name] ?? (typeof name === "string" && !["then", "toJSON"].includes(name) ? method(name) : undefined),
    });
  }

  /** Makes globals that scripts often expect explain their absence. */
  function withhold(advice) {
    for (const [name, instead] of Object.entries(advice)) {
      globalThis[name] = () => {
        throw new ReferenceError(`${name} is not available; ${instead}`);
      };
    }
  }

  const log = (...values) => void ask({ log: values.map(show).join(" ") });
  Object.assign(globalThis, {
    ToolCallError,
    console: { log, info: log, warn: log, error: log, debug: log },
    TextEncoder: class {
      encode = (text = "") => Uint8Array.from(native.encode(String(text).toWellFormed()));
    },
    TextDecoder: class {
      decode = (bytes = []) => native.decode(Array.from(new Uint8Array(bytes)));
    },
  });

  const methods = glue({ ask, compile, encode, explain, importModule, request, toolbox, withhold });
  return {
    async call(id, method, params) {
      try {
        native.settle(id, encode({ Ok: (await methods[method](parse(params))) ?? null }));
      } catch (error) {
        const code = error instanceof Fault ? error.code : "exception";
        native.settle(id, encode({ Err: { code, message: explain(error) } }));
      }
    },
    answer(id, json) {
      unanswered.get(id).resolve(json);
      unanswered.delete(id);
    },
  };
}
