// What a plugin can use. The model reads each block below through `cordis_inspect_query`.

// builtin plugin
/** What the code returns. `apply` runs once every injected service is there; a function that it returns runs at the stop. */
type Plugin = Apply | { inject?: string[]; apply: Apply };
type Apply = (ctx: Context, config: any) => unknown;

// builtin ctx
/** All registrations are undone when the plugin stops. Each gives a function that undoes it sooner. Injected services are properties too. */
interface Context extends Timer {
  tools: Tools;
  systemPrompt: SystemPrompt;
  on(event: string, listener: (event: any) => unknown): () => void;
  once(event: string, listener: (event: any) => unknown): () => void;
  /** Runs `setup` now, and the function that it returns at the stop. */
  effect(setup: () => (() => unknown) | void): () => void;
  /** Others get a copy of its plain values and can call its methods, with JSON in and out. */
  provide(name: string, service: object): () => void;
  get(name: string): any;
  /** Shows the user one line. The model does not see it. */
  notify(text: string): void;
}

// builtin harness
declare const harness: {
  /** Checks the schemas and gives the tool back. */
  defineTool(tool: Tool): Tool;
  registerTool(ctx: Context, tool: Tool): () => void;
};

// builtin globals
/** Standard JavaScript, plus console, btoa, atob, TextEncoder, TextDecoder and this. There is no import, process, Buffer, fetch or setTimeout. */
declare class ToolCallError extends Error { toolName: string; code: string }

// service tools
interface Tools {
  register(tool: Tool): () => void;
  schemas(): { name: string; description: string; parameters: Schema }[];
  get(name: string): { name: string; description: string; parameters: Schema } | undefined;
}
interface Tool {
  name: string;
  description: string;
  /** Its root has type "object". */
  parameters?: Schema;
  /** Without `render`, the model sees a string as it is and other values as JSON. */
  output?: { schema?: Schema; render?(args: any, value: any): string };
  /** `tools` calls the agent's tools, under its sandbox and approvals, until `execute` returns. */
  execute(args: any, call: { tools: Record<string, (args: object) => Promise<any>>; sessionId: string; cwd: string }): unknown;
}
/** JSON Schema with only: type (one), properties, required, additionalProperties (boolean), items, enum, const, oneOf, description, title, default, examples. */
type Schema = object;

// service systemPrompt
interface SystemPrompt {
  /** Adds to the system prompt. Each change costs the provider's prompt cache. */
  section(section: { name: string; text: string; order?: number }): () => void;
  /** Adds to the runtime context, which is appended as a message when it changes. */
  context(context: { name: string; text: string; order?: number }): () => void;
}

// service timer
interface Timer {
  timeout(callback: () => unknown, ms: number): () => void;
  timeout(ms: number): Promise<void>;
  interval(callback: () => unknown, ms: number): () => void;
  debounce<F extends Function>(callback: F, ms: number): F;
  throttle<F extends Function>(callback: F, ms: number): F;
}
