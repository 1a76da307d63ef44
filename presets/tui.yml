description: The terminal interface
extends: base
rows:
  - id: tui
  - id: hot-reload
patch:
  - id: session-title
    config: { askModel: true }
