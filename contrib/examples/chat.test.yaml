stubs:
  model: {payload: {content: What a fine name.}}
cases:
  - name: a new conversation has no history
    payload: {conversation: c1, message: I have a cat called Miso}
    expect:
      results: [{reply: What a fine name.}]
      nodes:
        model:
          inputs: [{conversation: c1, message: I have a cat called Miso, history: []}]

  - name: a message that names no conversation reaches no model
    payload: {message: Hello}
    expect:
      error: payload.conversation
      nodes:
        model: {calls: 0}
