cases:
  - name: greets by name
    payload: {name: Ada}
    expect:
      results: [{greeting: "Hello, Ada"}]

  - name: fails without a name
    expect:
      status: FAILURE
      error: name
      results: []
