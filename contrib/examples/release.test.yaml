# Each of these nodes passes its input on when it succeeds, which is what an empty stub does.
stubs: {lint: {}, test: {delay: PT12M}, publish: {}, announce: {}}
cases:
  - name: an approved version is published and announced
    payload: {version: 1.4.0}
    signals:
      - {node: approval, decision: approve, actor: release-manager, after: P1D}
    expect:
      nodes:
        publish:
          options: [{env: {VERSION: 1.4.0}}]
        announce:
          options: [{text: "Released 1.4.0, approved by release-manager"}]

  - name: a flaky test gets a second chance
    payload: {version: 1.4.0}
    stubs:
      test: [{error: make ended with exit code 2}, {}]
    signals:
      - {node: approval, decision: approve}
    expect:
      nodes:
        test: {calls: 2}
        publish: {calls: 1}

  - name: nobody is asked about a version whose tests fail
    payload: {version: 1.4.0}
    stubs:
      test: {error: make ended with exit code 2}
    expect:
      status: FAILURE
      error: exit code 2
      nodes:
        approval: {calls: 0}
        publish: {calls: 0}

  - name: a rejected version is not published
    payload: {version: 1.4.0}
    signals:
      - {node: approval, decision: reject, data: the changelog is missing}
    expect:
      status: FAILURE
      error: the changelog is missing
      nodes:
        publish: {calls: 0}

  - name: silence is not approval
    payload: {version: 1.4.0}
    expect:
      error: No signal 'release' came
      nodes:
        publish: {calls: 0}

  - name: a publish that was cut off is not repeated
    payload: {version: 1.4.0}
    stubs:
      publish: {error: make timed out, kind: InDoubt}
    signals:
      - {node: approval, decision: approve}
    expect:
      status: FAILURE
      nodes:
        publish: {calls: 1}
        announce: {calls: 0}

  - name: only a version number gets through
    payload: {version: latest}
    expect:
      status: FAILURE
      nodes:
        is-version: {status: FAILURE}
        lint: {calls: 0}
