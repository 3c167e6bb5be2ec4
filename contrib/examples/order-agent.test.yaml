variables: {shop: "https://shop.example.com"}
cases:
  - name: the customer gets the agent's answer
    workflow: help
    payload: {request: Order 17 arrived broken}
    stubs:
      agent: {payload: {content: I have refunded order 17., turns: 3}}
    expect:
      results: [{answer: I have refunded order 17.}]
      nodes:
        agent:
          options: [{prompt: Order 17 arrived broken}]

  - name: a refund within the limit is paid
    workflow: refund
    payload: {order: 17, cents: 4500}
    stubs:
      pay: {payload: {status: 201}}
    expect:
      nodes:
        pay:
          options: [{url: "https://shop.example.com/orders/17/refunds", body: {cents: 4500}}]

  - name: a larger refund is not paid, whoever asks
    workflow: refund
    payload: {order: 17, cents: 20001}
    expect:
      nodes:
        pay: {calls: 0}
        too-much: {calls: 1}
