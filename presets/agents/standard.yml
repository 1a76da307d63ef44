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
  - id: tool-terminal
    disabled: true

  # Planning
  - id: tool-todo
  - id: tool-ask-user
  - id: plan-mode

  # Goals

  # Compaction

  # Delegation

  # Pictures and the web
  - id: tool-read-image
  - id: tool-web
