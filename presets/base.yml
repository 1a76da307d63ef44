# The host: what all sessions of one process share. Every profile extends it.
# Row order is for the reader; plugins start when the services they inject exist.
description: The shared host, with no front end
rows:
  # Registries and the loop
  - id: llm
  - id: agents
  - id: tools
  - id: commands
  - id: agent-loop

  # Models

  # The session log

  # Files, processes and the sandbox

  # Goals and limits

  # Delegation and background work
  - id: jobs

  # Scripts, hooks and MCP

  # Presets
  - id: agent-presets
    config:
      default: standard
