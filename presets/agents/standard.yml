description: A coding agent with the shell, file tools, goals and delegation
order: 1
rows:
  # Prompt and context
  - id: persona
  - id: runtime-context
  - id: agent-instructions
  - id: skills
  - id: time-context
  - id: tmux-context

  # Shell and files
  - id: tool-bash
  - id: tool-jobs
  - id: tool-fs
  - id: tool-fs-search
  - id: lsp
  - id: tool-terminal
    disabled: true

  # Planning
  - id: tool-todo
  - id: tool-ask-user
  - id: plan-mode

  # Goals
  - id: tool-goal

  # Compaction
  - id: compaction-basic

  # Delegation
  - id: tool-subagent
  - id: tool-subagent-fork
    name: tool-subagent
    config: { provider: fork, toolName: subagent_fork }
  - id: tool-ralph
  - id: subagent-claude-code
    name: subagent-external
    disabled: true
    config: { product: claude-code }
  - id: subagent-codex
    name: subagent-external
    disabled: true
    config: { product: codex }

  # Pictures and the web
  - id: tool-read-image
  - id: tool-web

  # MCP and scripts
  - id: tool-mcp
  - id: tool-workflow
  - id: tool-presentation
    config:
      mode: ${DSH_TOOLS_MODE:-native}
