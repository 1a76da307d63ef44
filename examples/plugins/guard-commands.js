// Refuses some shell commands and asks about others. It catches slips; the sandbox is the boundary.
//
//   - insert:
//       - name: ./plugins/guard-commands.js
//         config:
//           deny: ['\bgit\s+push\b.*\s(-f|--force)(\s|$)']
//           ask: ['\bgit\s+push\b', '\b(npm|cargo)\s+publish\b']

export function apply(ctx, { deny = [], ask = [] }) {
  const rules = Object.entries({ deny, ask }).flatMap(([kind, patterns]) =>
    patterns.map((pattern) => ({ kind, pattern: new RegExp(pattern, "m") })),
  );

  ctx.on("tools/pre-execute", (call) => {
    const rule = call.name === "bash" && rules.find(({ pattern }) => pattern.test(call.arguments.command));
    if (rule) return { kind: rule.kind, reason: `the command matches ${rule.pattern.source}` };
  });
}
