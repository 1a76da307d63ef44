// Adds a `check` tool that runs the project's tests and shows the model only what failed.
//
//   - insert:
//       - name: ./plugins/check.js
//         config: { command: cargo test }

const TROUBLE = /\b(error|failed|failure|panicked|assert\w*)\b/i;
const CONTEXT_LINES = 4;
const MAX_LINES = 80;

/** Each line that names trouble and the few after it; the end of the output if none does. */
function excerpt(output) {
  const lines = output.trimEnd().split("\n");
  const troubled = lines.filter((_, at) => lines.slice(Math.max(0, at - CONTEXT_LINES), at + 1).some((line) => TROUBLE.test(line)));
  return (troubled.length ? troubled.slice(0, MAX_LINES) : lines.slice(-MAX_LINES)).join("\n");
}

export function apply(ctx, { command = "make test" }) {
  ctx.systemPrompt.section({ name: "check", text: "Call `check` before you say that a change works." });
  ctx.tools.register({
    name: "check",
    description: `Run \`${command}\` and show only its failures.`,
    async execute(_, { tools }) {
      const run = await tools.bash({ command, description: "Run the project's checks", timeoutMs: 540_000 });
      if (run.exitCode === 0 && !run.timedOut) return "Passed.";
      const verdict = run.timedOut ? "Timed out" : `Failed (${run.signal ?? `exit code ${run.exitCode}`})`;
      return `${verdict}:\n${excerpt(run.stdout.text + run.stderr.text)}`;
    },
  });
}
