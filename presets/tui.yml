description: The terminal interface
extends: base
rows:
  - id: hot-reload
