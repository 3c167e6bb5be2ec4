stubs:
  lint: {payload: {success: true}, delay: PT2M}
  test: {payload: {success: true}, delay: PT4M}
  comment: {payload: {status: 201}}
cases:
  - name: one comment holds both results
    payload: &opened
      action: opened
      number: 12
      repository: {full_name: shop/web, name: web, owner: {login: shop}}
      pull_request: {head: {sha: 4f2a}}
    expect:
      nodes:
        comment:
          options:
            - url: https://api.github.com/repos/shop/web/issues/12/comments
              body: {body: "4f2a: lint passed, tests passed"}

  - name: a check that fails is reported beside one that passes
    payload: *opened
    stubs:
      lint: {payload: {success: false}}
    expect:
      nodes:
        comment: {options: [{body: {body: "4f2a: lint failed, tests passed"}}]}

  - name: half a report is never posted
    payload: *opened
    stubs:
      test: {error: ./check is not there}
    expect:
      error: ./check is not there
      nodes:
        comment: {calls: 0}
