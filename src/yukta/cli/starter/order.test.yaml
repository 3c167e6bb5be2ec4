# Tests of order.yaml. Time is virtual, so a day's wait takes a moment.
#
# A node that calls out, such as an HTTP_REQUEST, needs a stub:
#   stubs:
#     its-node-id: {payload: {status: 200, body: {ok: true}}}
cases:
  - name: a small order needs no approval
    payload: {item: desk, price: 120, quantity: 2}
    expect:
      results: [{item: desk, total: 240}]
      nodes:
        approval: {calls: 0}

  - name: a large order is approved a day later
    payload: {item: desk, price: 120, quantity: 10}
    signals:
      - {node: approval, decision: approve, after: P1D}
    expect:
      results: [{item: desk, total: 1200}]

  - name: a rejected order fails the run
    payload: {item: desk, price: 120, quantity: 10}
    signals:
      - {node: approval, decision: reject}
    expect:
      status: FAILURE
      error: rejected
      results: []
