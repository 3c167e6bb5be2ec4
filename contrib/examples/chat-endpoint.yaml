# An endpoint for a shop's chat. It remembers each conversation, and its agent can run the workflow
# `find-order`. Turns of one conversation run in the order they came; conversations run side by side.
# The token opens this endpoint and nothing else. Keep it in your back end: whoever has it can name
# any conversation.
#
#   export YUKTA_SECRET_CHAT_TOKEN=...
#   yukta serve --load chat-endpoint.yaml --var.shop=https://shop.example.com --var.model=http://localhost:11434/v1
#   curl localhost:8080/hooks/assistant/turn -H "Authorization: Bearer $YUKTA_SECRET_CHAT_TOKEN" \
#     --json '{"conversation": "c1", "message": "Where is order 17?"}'
sessionId: assistant
workflows:
  turn:
    description: Answer one message of a conversation
    concurrency: {key: payload.conversation, limit: 1}
    nodes:
      - nodeId: message
        type: WEBHOOK_TRIGGER
        config: {auth: token, secret: "decrypted:chat-token", respond: result, waitSeconds: 120}
      - nodeId: recall
        type: SESSION_MEMORY
        config: {mode: load, sessionId: "${payload.conversation}", message: "${payload.message}"}
      - nodeId: agent
        type: AGENT
        config:
          provider: openai
          baseUrl: ${sys.yukta.var.model}
          model: llama3.2
          system: You help a shop's customers. Answer in a sentence or two.
          messages: payload.history
          prompt: ${payload.message}
          retries: 2
          workflows:
            - workflowId: find-order
              description: Tells the state of an order
              inputSchema: {type: object, properties: {order: {type: integer}}, required: [order]}
      - {nodeId: remember, type: SESSION_MEMORY, config: {mode: append}}
      - {nodeId: reply, type: MAPPER, config: {mode: PROJECTION, mapping: {reply: payload.content}}}
      - {nodeId: done, type: CONSOLE_TERMINAL}
    edges:
      - {source: message, target: recall}
      - {source: recall, target: agent}
      - {source: agent, target: remember}
      - {source: remember, target: reply}
      - {source: reply, target: done}

  find-order:
    description: The agent's tool
    nodes:
      - {nodeId: start, type: API_TRIGGER}
      - nodeId: fetch
        type: HTTP_REQUEST
        config: {url: "${sys.yukta.var.shop}/orders/${payload.order}", engine: {retry: {maxAttempts: 3}}}
      - {nodeId: state, type: MAPPER, config: {mode: PROJECTION, mapping: {state: payload.body.state}}}
      - {nodeId: done, type: CONSOLE_TERMINAL}
    edges:
      - {source: start, target: fetch}
      - {source: fetch, target: state}
      - {source: state, target: done}
