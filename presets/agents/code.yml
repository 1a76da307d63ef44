description: The standard agent, calling its tools from JavaScript programs
order: 2
extends: standard
patch:
  - id: tool-presentation
    config:
      mode: ${DSH_TOOLS_MODE:-code}
