description: The Agent Client Protocol on stdio, for editors
extends: base
rows:
  - id: hot-reload
