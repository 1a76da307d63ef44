description: The Agent Client Protocol on stdio, for editors
extends: base
rows:
  - id: acp
  - id: hot-reload
patch:
  - id: session-title
    config: { askModel: true }
