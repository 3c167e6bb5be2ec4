stubs:
  read:
    outputs:
      - {payload: "2025-06-24 14:36:25 startup archives unpack"}
      - {payload: "2025-06-24 14:36:25 upgrade libudev1:amd64 252.36-1 252.38-1"}
      - {payload: "2025-06-24 14:36:25 status installed libudev1:amd64 252.38-1"}
      - {payload: "2025-06-25 09:02:11 install jq:amd64 <none> 1.6-2.1"}
cases:
  - name: installs and upgrades are posted together
    payload: {url: "https://example.org/packages"}
    stubs:
      post: {payload: {status: 200, body: {received: 2}}}
    expect:
      results: [{status: 200, answer: {received: 2}}]
      nodes:
        post:
          options:
            - url: https://example.org/packages
              body:
                packages:
                  - {date: 2025-06-24, action: upgrade, package: "libudev1:amd64", version: 252.38-1}
                  - {date: 2025-06-25, action: install, package: "jq:amd64", version: 1.6-2.1}

  - name: an empty log posts nothing
    stubs:
      read: {outputs: []}
    expect:
      results: []
      nodes:
        post: {calls: 0}

  - name: a receiver that is down fails the run
    stubs:
      post: {error: connection refused}
    expect:
      status: FAILURE
      error: connection refused
