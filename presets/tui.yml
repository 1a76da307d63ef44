description: The terminal interface
extends: base
rows:
