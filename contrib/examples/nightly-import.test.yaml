stubs:
  products:
    outputs: [{payload: {sku: tea, name: Tea}}, {payload: {sku: pot, name: Pot}}]
  stock: &five {payload: {status: 200, body: {count: 5}}}
  save: [{when: payload.count == 1, payload: {updated: 1}}, {payload: {updated: 2}}]
  dead-letter: {}
  summary: {}
cases:
  - name: products are saved in one batch with their stock, although a look-up fails at first
    stubs:
      stock: [{error: HTTP 429}, *five]
    expect:
      nodes:
        save:
          inputs:
            - {count: 2, items: [{sku: tea, name: Tea, stock: 5}, {sku: pot, name: Pot, stock: 5}]}
        summary: {options: [{text: "Products saved: 2. Failures: 0."}]}

  - name: an empty night has its summary too
    stubs:
      products: {outputs: []}
    expect:
      nodes:
        save: {calls: 0}
        summary: {options: [{text: "Products saved: 0. Failures: 0."}]}

  - name: a product whose stock cannot be had is set aside, and the rest are saved
    stubs:
      stock: [{when: payload.sku == 'pot', error: HTTP 500}, *five]
    expect:
      nodes:
        dead-letter: {inputs: [{sku: pot, name: Pot}]}
        summary: {options: [{text: "Products saved: 1. Failures: 1."}]}

  - name: a night on which the supplier is down does not pass for an empty one
    stubs:
      products: {error: HTTP 503}
    expect:
      nodes:
        products: {calls: 5}
        summary: {options: [{text: "Products saved: 0. Failures: 1."}]}
