variables: {helpdesk: "https://helpdesk.example.com"}
stubs:
  classify: {port: billing, metadata: {classification: {label: billing}}}
  draft: {payload: {content: We have refunded the second charge.}}
  send: {payload: {status: 201}}
  keep: {}
cases:
  - name: an approved reply is sent
    payload: &ticket {id: 7, text: I was charged twice}
    signals: [{node: approval, decision: approve, after: PT3H}]
    expect:
      nodes:
        draft:
          options: [{system: "Write a short, kind reply to this billing ticket."}]
        send:
          options:
            - url: https://helpdesk.example.com/tickets/7/replies
              body: {text: We have refunded the second charge.}
        keep: {calls: 0}

  - name: a rejected reply is set aside with the reason
    payload: *ticket
    signals: [{node: approval, decision: reject, data: Too soon}]
    expect:
      results:
        - content:
            id: 7
            text: I was charged twice
            reason: "The signal 'send' rejected the message: Too soon"
      nodes:
        send: {calls: 0}

  - name: a model that stays down makes a dead letter
    payload: *ticket
    stubs:
      draft: {error: HTTP 503}
    expect:
      subset: true
      results: [{content: {id: 7, reason: HTTP 503}}]
      nodes:
        draft: {calls: 3}

  - name: an unclear ticket gets no draft
    payload: *ticket
    stubs:
      classify: {port: uncertain}
    expect:
      subset: true
      results: [{content: {reason: The model was unsure}}]
      nodes:
        draft: {calls: 0}
