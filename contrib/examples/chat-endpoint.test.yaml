workflow: turn
cases:
  - name: the caller gets the reply and nothing else
    payload: {conversation: c1, message: "Where is order 17?"}
    stubs:
      agent: {payload: {content: It is on its way., turns: 2}}
    expect:
      results: [{reply: It is on its way.}]
      nodes:
        agent: {inputs: [{conversation: c1, message: "Where is order 17?", history: []}]}

  - name: a turn that the model cannot answer fails, and no reply is remembered
    payload: {conversation: c1, message: Hello}
    stubs:
      agent: {error: HTTP 500}
    expect:
      error: HTTP 500
      nodes:
        remember: {calls: 0}

  - name: the tool shows the model an order's state, but not its address
    workflow: find-order
    payload: {order: 17}
    stubs:
      fetch: [{error: HTTP 503}, {payload: {body: {state: shipped, address: 1 High Street}}}]
    expect:
      results: [{state: shipped}]
