variables: {crm: "https://crm.example.com"}
stubs:
  customer: {payload: {status: 200, body: {id: 41, plan: gold}}}
  classify: {metadata: {classification: {label: refund}}}
  file: {payload: {status: 201}}
  decline: {payload: {status: 200}}
  dead-letter: {}
cases:
  - name: a small refund is filed at once, with the ticket, the customer and the category
    payload: &small {id: 7, customerId: 41, text: It came broken, amount: 100}
    expect:
      nodes:
        approval: {calls: 0}
        file:
          options: [{body: {ticket: *small, customer: {id: 41, plan: gold}, category: refund}}]

  - name: a large amount needs no approval unless it is a refund
    payload: &large {id: 7, customerId: 41, text: It came broken, amount: 250}
    stubs:
      classify: {metadata: {classification: {label: fault}}}
    expect:
      nodes: {approval: {calls: 0}, file: {calls: 1}}

  - name: a large refund is filed once it is approved
    payload: *large
    signals: [{node: approval, decision: approve, after: P1D}]
    expect:
      nodes: {file: {calls: 1}, decline: {calls: 0}}

  - name: a rejected refund is declined
    payload: *large
    signals: [{node: approval, decision: reject}]
    expect:
      nodes: {file: {calls: 0}, decline: {options: [{body: {because: reject}}]}}

  - name: a refund that nobody looks at is declined
    payload: *large
    expect:
      nodes: {file: {calls: 0}, decline: {options: [{body: {because: timeout}}]}}

  - name: a ticket whose customer cannot be looked up is a dead letter
    payload: *small
    stubs:
      customer: {error: HTTP 503}
    expect:
      nodes: {customer: {calls: 3}, dead-letter: {inputs: [*small]}, file: {calls: 0}}

  - name: a POST that may have arrived is a dead letter, and is not sent again
    payload: *small
    stubs:
      file: {error: The connection was lost, kind: InDoubt}
    expect:
      nodes: {file: {calls: 1}, dead-letter: {calls: 1}}
