variables: {api: "https://api.example.com"}
stubs:
  request: &running {payload: {body: {id: 7, state: running}}}
cases:
  - name: it polls until the export is ready, through a failed poll
    payload: {report: sales}
    rounds:
      poll:
        - *running
        - {error: HTTP 502}
        - {payload: {body: {id: 7, state: ready, url: "https://files.example.com/7.csv"}}}
    expect:
      results: [{report: sales, url: "https://files.example.com/7.csv"}]
      nodes:
        request:
          options: [{body: {report: sales}}]
        poll:
          options:
            - &status {targetConfig: {url: "https://api.example.com/exports/7"}}
            - *status
            - *status

  - name: an export that failed fails the run
    payload: {report: sales}
    rounds:
      poll: [*running, {payload: {body: {id: 7, state: failed}}}]
    expect:
      status: FAILURE
      error: failed
      nodes:
        outcome: {status: FAILURE}

  - name: it gives up after half an hour
    payload: {report: sales}
    rounds: {poll: *running}
    expect:
      error: maxDuration
      nodes:
        poll: {calls: 120}
