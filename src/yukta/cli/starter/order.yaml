# Takes an order, and asks a person before it accepts a large one.
#
#   yukta run order.yaml --payload '{"item": "desk", "price": 120, "quantity": 2}'
#   yukta test
nodes:
  - nodeId: start
    type: API_TRIGGER
  - nodeId: price
    type: MAPPER
    config:
      mode: PROJECTION
      mapping:
        item: payload.item
        total: payload.price * payload.quantity
  - nodeId: is-large
    type: FILTER
    config: {condition: payload.total >= 1000, discardPort: small}
  - nodeId: approval
    type: WAIT_FOR_SIGNAL
    config: {signal: large-order, timeoutSeconds: 172800}
  - nodeId: accepted
    type: CONSOLE_TERMINAL
edges:
  - {source: start, target: price}
  - {source: price, target: is-large}
  - {source: is-large, target: approval}
  - {source: is-large, sourcePort: small, target: accepted}
  - {source: approval, target: accepted}
