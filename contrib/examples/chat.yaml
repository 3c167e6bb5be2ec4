# A chat that remembers: each run is one turn of the conversation that it names.
#
#   ollama pull llama3.2
#   yukta run contrib/examples/chat.yaml --data-dir chats \
#     --payload '{"conversation": "c1", "message": "I have a cat called Miso"}'
#   yukta run contrib/examples/chat.yaml --data-dir chats \
#     --payload '{"conversation": "c1", "message": "What is my cat called?"}'
sessionId: chat
workflows:
  turn:
    description: Answer one message, knowing the earlier ones
    nodes:
      - nodeId: start
        type: API_TRIGGER
      - nodeId: recall
        type: SESSION_MEMORY
        config:
          mode: load
          sessionId: ${payload.conversation}
          message: ${payload.message}
      - nodeId: model
        type: LLM_CALL
        config:
          provider: ollama
          model: llama3.2
          system: Answer in a sentence or two.
          messages: payload.history
          prompt: ${payload.message}
          retries: 2
      - nodeId: remember
        type: SESSION_MEMORY
        config: {mode: append}
      - nodeId: reply
        type: MAPPER
        config:
          mode: PROJECTION
          mapping: {reply: payload.content}
      - nodeId: end
        type: CONSOLE_TERMINAL
    edges:
      - {source: start, target: recall}
      - {source: recall, target: model}
      - {source: model, target: remember}
      - {source: remember, target: reply}
      - {source: reply, target: end}
