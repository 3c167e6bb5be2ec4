# Lints and tests each commit of a pull request side by side, and posts one comment with both
# results. A newer commit of the same pull request cancels the run of the older one.
#
# `./check lint|test REPOSITORY COMMIT` is yours. It runs a stranger's code, so use a container.
#   export YUKTA_SECRET_GITHUB_HOOK=... YUKTA_SECRET_GITHUB=...
#   yukta serve --load pull-request.yaml --process.allowed-commands=./check
# On GitHub, send pull request events to https://<your host>/hooks/github/check.
sessionId: github
workflows:
  check:
    description: Lint and test a pull request, and comment on it
    concurrency:
      key: "{payload.repository.full_name, payload.number}"
      limit: 1
      onLimit: CANCEL_OLDEST
    nodes:
      - nodeId: commit
        type: WEBHOOK_TRIGGER
        config:
          auth: github
          secret: decrypted:github-hook
          when: >-
            metadata['http.headers']['x-github-event'] == 'pull_request'
            and {'opened', 'reopened', 'synchronize'}.contains(payload.action)
      - nodeId: lint
        type: PROCESS_EXECUTOR
        config:
          command: [./check, lint, "${start.repository.full_name}", "${start.pull_request.head.sha}"]
          failureMode: CONTINUE
          engine: {idempotent: true}
      - nodeId: test
        type: PROCESS_EXECUTOR
        config:
          command: [./check, test, "${start.repository.full_name}", "${start.pull_request.head.sha}"]
          timeout: 1800
          failureMode: CONTINUE
          engine: {idempotent: true}
      - {nodeId: both, type: JOIN}
      - nodeId: report
        type: MAPPER
        config:
          mode: PROJECTION
          mapping:
            commit: start.pull_request.head.sha
            lint: "payload.lint.success ? 'passed' : 'failed'"
            tests: "payload.test.success ? 'passed' : 'failed'"
      - nodeId: comment
        type: HTTP_REQUEST
        config:
          method: POST
          url: ${sys.yukta.var.github:-https://api.github.com}/repos/${start.repository.owner.login}/${start.repository.name}/issues/${start.number}/comments
          headers: {Authorization: "Bearer ${decrypted:github}"}
          body: {body: "${payload.commit}: lint ${payload.lint}, tests ${payload.tests}"}
      - {nodeId: done, type: CONSOLE_TERMINAL}
    edges:
      - {source: commit, target: lint}
      - {source: commit, target: test}
      - {source: lint, target: both}
      - {source: test, target: both}
      - {source: both, target: report}
      - {source: report, target: comment}
      - {source: comment, target: done}
