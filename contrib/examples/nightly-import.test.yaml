stubs:
  table: {payload: {updated: 0}}
  save: {payload: {updated: 1}}
  dead-letter: {}
  fetch: &one-product
    payload: {status: 200, body: {products: [{sku: tea, name: Tea, cents: 450}]}}
cases:
  - name: it imports once a night, also when the clocks change
    startsAt: 2025-03-28T12:00:00Z
    stopAfter: P3D
    expect:
      status: STOPPED
      subset: true
      nodes:
        table:
          inputs:
            - {firedAt: 2025-03-29T02:30:00.000Z}
            - {firedAt: 2025-03-30T01:30:00.000Z}
            - {firedAt: 2025-03-31T01:30:00.000Z}
        save: {calls: 3}
        dead-letter: {calls: 0}

  - name: bad rows are set aside with their reasons, and good ones are saved
    stopAfter: P1D
    stubs:
      fetch:
        payload:
          body:
            products:
              - {sku: tea, name: Tea, cents: 450}
              - {sku: pot, cents: "30.00"}
              - {sku: cup, name: Cup, cents: -1}
              - {sku: tin, name: Tin, cents: 700}
      save:
        - {when: payload.cents < 0, error: CHECK constraint failed, kind: BadInput}
        - {payload: {updated: 1}}
    expect:
      status: STOPPED
      nodes:
        saved: {calls: 2}
        dead-letter:
          anyOrder: true
          inputs:
            - content:
                day: 2025-01-01
                reason: "missing field: name; field cents is not number"
                input: {sku: pot, cents: "30.00"}
            - content:
                day: 2025-01-01
                reason: CHECK constraint failed
                input: {sku: cup, name: Cup, cents: -1}

  - name: a short outage is waited out
    stopAfter: P1D
    stubs:
      fetch: [{error: HTTP 503}, {error: HTTP 503}, *one-product]
    expect:
      status: STOPPED
      nodes:
        save: {calls: 1}
        dead-letter: {calls: 0}

  - name: a night on which the supplier is down does not end the schedule
    stopAfter: P2D
    stubs:
      fetch: [{when: payload.tick == 1, error: HTTP 503}, *one-product]
    expect:
      status: STOPPED
      subset: true
      nodes:
        fetch: {calls: 6}
        dead-letter:
          inputs: [{content: {day: 2025-01-01, reason: HTTP 503}}]
        save: {calls: 1}
