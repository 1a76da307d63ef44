description: A coding agent with the shell, file tools, goals and delegation
order: 1
rows:
  # Prompt and context

  # Shell and files

  # Planning

  # Goals

  # Compaction

  # Delegation

  # The web
