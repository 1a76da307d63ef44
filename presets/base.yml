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
  - id: repeat-tool-reminder
  - id: cut-call-reminder

  # Models
  - id: credentials
  - id: key-mask
  - id: llm-retry
  - id: meter
  - id: images
  - id: web-search-deepseek
    config: { provider: deepseek-official, baseURL: "${DEEPSEEK_SEARCH_BASE_URL:-}" }
  - id: model-commands
  - id: agent-default-model
    config:
      provider: deepseek-official
      model: deepseek-flash
  - id: llm-deepseek
    name: llm-provider
    config:
      provider: deepseek-official
      baseURL: ${DEEPSEEK_BASE_URL:-https://api.deepseek.com}
      apiKeyEnv: DEEPSEEK_API_KEY
      keyURL: https://platform.deepseek.com/api_keys
      dialect: deepseek
      reasoningEffort: high
      efforts: ["off", low, high, max]
      defaults: { contextWindow: 1000000, maxTokens: 256000 }
      models:
        deepseek-flash:
          images: true
          price: { input: 0.15, cacheRead: 0.003, output: 0.6, peak: { factor: 2, hoursUtc: [[1, 4], [6, 10]] } }
        deepseek-v4-pro:
          price: { input: 0.66, cacheRead: 0.022, output: 1.98, peak: { factor: 2, hoursUtc: [[1, 4], [6, 10]] } }
      aliases: { deepseek-v4-flash: deepseek-flash, deepseek-v4-flash-vision-exp: deepseek-flash }
  - id: llm-anthropic
    name: llm-provider
    config:
      provider: anthropic
      wire: messages
      baseURL: ${ANTHROPIC_BASE_URL:-https://api.anthropic.com}
      apiKeyEnv: ANTHROPIC_API_KEY
      keyURL: https://platform.claude.com/settings/keys
      streamIdleTimeoutMs: 300000
      defaults: { contextWindow: 200000, maxTokens: 64000, images: true }
      models:
        claude-opus-5-5: { contextWindow: 1000000, price: { input: 4, cacheRead: 0.2, cacheWrite: 5, output: 20 } }
        claude-sonnet-5: { contextWindow: 1000000, price: { input: 2, cacheRead: 0.2, cacheWrite: 2.5, output: 10 } }
        claude-haiku-4-5: { price: { input: 1, cacheRead: 0.1, cacheWrite: 1.25, output: 5 } }
  - id: llm-openai
    name: llm-provider
    config:
      provider: openai
      wire: responses
      baseURL: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
      apiKeyEnv: OPENAI_API_KEY
      keyURL: https://platform.openai.com/api-keys
      streamIdleTimeoutMs: 300000
      defaults: { contextWindow: 272000, maxTokens: 64000, images: true }
      models:
        gpt-6-luna: { price: { input: 0.1, cacheRead: 0.01, cacheWrite: 0.125, output: 0.5 } }
        gpt-6-sol: { price: { input: 2, cacheRead: 0.2, cacheWrite: 2.5, output: 10 } }
  - id: llm-openrouter
    name: llm-provider
    config:
      provider: openrouter
      baseURL: ${OPENROUTER_BASE_URL:-https://openrouter.ai/api/v1}
      apiKeyEnv: OPENROUTER_API_KEY
      keyURL: https://openrouter.ai/keys
      discover: models
  - id: llm-ollama
    name: llm-provider
    config: { provider: ollama, baseURL: "${OLLAMA_HOST:-127.0.0.1:11434}", discover: ollama, streamIdleTimeoutMs: 600000 }
  - id: llm-llama-cpp
    name: llm-provider
    config: { provider: llama-cpp, baseURL: "${LLAMA_CPP_BASE_URL:-127.0.0.1:8080}", discover: llama-cpp, streamIdleTimeoutMs: 600000 }
  - id: llm-lmstudio
    name: llm-provider
    config: { provider: lmstudio, baseURL: "${LMSTUDIO_BASE_URL:-127.0.0.1:1234}", discover: lmstudio, streamIdleTimeoutMs: 600000 }
  - id: llm-custom # what --base-url turns on
    name: llm-provider
    config: { provider: custom, baseURL: "", apiKeyEnv: CUSTOM_API_KEY, keyOptional: true, discover: models, streamIdleTimeoutMs: 300000 }

  # The session log
  - id: session-store
  - id: session-title
  - id: session-fork
  - id: session-export
  - id: checkpoint
  - id: context-command

  # Files, processes and the sandbox
  - id: spill-policy
  - id: world-local
  - id: world-remote # what --remote turns on, in place of world-local
    disabled: true
  - id: host-processes
  - id: sandbox-policy

  # Goals and limits
  - id: goal
  - id: goal-round-driver
  - id: command-goal
  - id: goal-verify
  - id: budget
  - id: goal-guard
  - id: goal-report
  - id: runaway-guard

  # Delegation and background work
  - id: jobs
  - id: subagents
  - id: subagent-in-process

  # Hooks and MCP
  - id: mcp
  - id: hooks

  # Presets
  - id: agent-presets
    config:
      default: standard
