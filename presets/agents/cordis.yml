description: The standard agent, able to inspect and extend its own harness
order: 4
extends: standard
rows:
  - id: tool-cordis
patch:
  - id: persona
    config:
      append: >-
        You can also change the harness that you run in, which is a tree of plugins. The host holds
        what sessions share (models, the log, the sandbox, approvals, goals) and is the user's to
        change. A preset holds an agent's prompt and tools; the user's own are in the `presets`
        folder of dsh's home. Never edit a shipped preset: extend it under a new name. Load the skill
        `cordis-plugin-development` before you write a plugin, and `editing-cordis-compositions`
        before you write a preset.
  - id: skills
    config:
      inline:
        - name: cordis-plugin-development
          description: Write, run, fix and save a JavaScript plugin that adds tools, listeners, services or prompt text.
          body: |
            A plugin is the body of an async JavaScript function that returns `{ inject?, apply(ctx, config) }`.

            ```js
            return {
              apply(ctx) {
                ctx.tools.register({
                  name: "count_lines",
                  description: "Count the lines of a file.",
                  parameters: { type: "object", properties: { path: { type: "string" } }, required: ["path"] },
                  async execute({ path }, { tools }) {
                    return (await tools.read({ file_path: path })).totalLines;
                  },
                });
                ctx.on("tools/pre-execute", (call) => {
                  if (call.name === "write" && call.arguments.file_path?.endsWith(".lock")) {
                    return { kind: "deny", reason: "lock files are generated" };
                  }
                });
              },
            };
            ```

            1. Read the API with `cordis_inspect_query`: `Builtin.listBuiltins`, `Service.listService`,
               `Event.listEvents`, and `Tool.listTools` for the values that tools give. Nothing else exists.
            2. `cordis_define` it, then `cordis_run` it with mode `run`. Call what it adds, to see that it works.
            3. To change it, define another package of the same plugin and run that with mode `update`. If the
               update fails, the plugin is stopped; mode `run` on the old package rolls back.
            4. `cordis_inspect_self` with both ids shows its state, code and console.
            5. It belongs to this session and is gone at a restart. If the user wants to keep it, pass the same
               code to `propose_install`. It must then start without any config.

            A plugin has no files, network or environment. A tool's `execute` reaches them through `tools`,
            under your own sandbox and approvals; listeners and timers cannot. Values cross as JSON. A plugin
            that computes for 5 seconds without a pause is stopped. Adding or removing a tool or a prompt
            section costs the prompt cache, so do not make a plugin for what one command would do.
        - name: editing-cordis-compositions
          description: Make a new agent preset, with other tools, limits or instructions.
          body: |
            A preset is a YAML file of rows, each of which mounts one plugin. Start from a shipped one:

            ```yaml
            description: Reviews code and stays off the web
            extends: standard
            patch:   # changes to inherited rows, merged by key; null removes a key
              - id: persona
                config:
                  append: Review the change. Report faults; do not fix them.
              - id: tool-web
                disabled: true
            ```

            New rows go in a list under `rows`. A row's `name` may be a `.js` file, relative to the preset's own;
            a plugin that was installed already runs under every preset, and needs no row.

            1. With `cordis_inspect_query`, `Preset.listPresets` gives each preset's row ids, and
               `Plugin.listPlugins` with `{"plugin": NAME}` gives a plugin's config schema. A row's `name`
               defaults to its `id`.
            2. Pass the whole file to `propose_install` with kind `preset` and a new name. Unknown rows, plugins
               and keys are reported before the user is asked.
            3. Tell the user to try it with `dsh --preset NAME`. This session keeps the preset that it has.

            Models, the sandbox, approvals, the log and goals are host rows, and do not belong in a preset. A row
            that provides a service must list it, as `isolate: { NAME: true }`, or the preset will not mount.
            Never put a key in a preset.
