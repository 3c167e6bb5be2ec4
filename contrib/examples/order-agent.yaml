# An agent that looks up orders on an MCP server, and may refund one once a person agrees.
# The refund is a workflow, so its rule holds whatever the model asks for.
#
#   export YUKTA_SECRET_ANTHROPIC=... YUKTA_SECRET_SHOP=...
#   yukta run contrib/examples/order-agent.yaml --workflow help --var.shop=https://shop.example.com \
#     --payload '{"request": "Order 17 arrived broken"}'
sessionId: shop
workflows:
  help:
    description: Resolve a customer's request
    nodes:
      - nodeId: start
        type: API_TRIGGER
      - nodeId: agent
        type: AGENT
        config:
          provider: anthropic
          model: claude-sonnet-4-5
          apiKey: decrypted:anthropic
          system: You help a shop's customers. Look an order up before you act on it.
          prompt: ${payload.request}
          maxTokens: 2000
          maxTurns: 8
          retries: 2
          budget: {maxTokens: 100000, maxCalls: 10, hardStop: true}
          servers:
            - url: ${sys.yukta.var.shop}/mcp
              authToken: decrypted:shop
              allowedTools: [find_order, track_parcel]
          workflows:
            - workflowId: refund
              description: Refunds an order, up to 200.00
              requireApproval: true
              inputSchema:
                type: object
                properties: {order: {type: integer}, cents: {type: integer, minimum: 1}}
                required: [order, cents]
      - nodeId: answer
        type: MAPPER
        config:
          mode: PROJECTION
          mapping: {answer: payload.content}
      - nodeId: end
        type: CONSOLE_TERMINAL
    edges:
      - {source: start, target: agent}
      - {source: agent, target: answer}
      - {source: answer, target: end}

  refund:
    description: Pay money back, within the limit
    nodes:
      - nodeId: start
        type: API_TRIGGER
      - nodeId: limit
        type: FILTER
        config: {condition: payload.cents <= 20000, discardPort: over}
      - nodeId: pay
        type: HTTP_REQUEST
        config:
          method: POST
          url: ${sys.yukta.var.shop}/orders/${payload.order}/refunds
          headers: {Authorization: "Bearer ${decrypted:shop}"}
          body: {cents: "${payload.cents:int}"}
      - nodeId: paid
        type: OUTCOME_TERMINAL
        config: {outcome: SUCCESS}
      - nodeId: too-much
        type: OUTCOME_TERMINAL
        config: {outcome: ESCALATE, reason: Refunds above 200.00 need a manager}
    edges:
      - {source: start, target: limit}
      - {source: limit, target: pay}
      - {source: limit, target: too-much, sourcePort: over}
      - {source: pay, target: paid}
