# A CI gate: lint and test, ask a person, publish, and tell the team. A check that fails, a
# rejection, or two days of silence fails the run, and nothing is published.
#
# In a project whose Makefile has the targets lint, test and publish:
#   export YUKTA_SECRET_CHAT_WEBHOOK=https://chat.example.com/hooks/...
#   yukta run release.yaml --payload '{"version": "1.4.0"}' --process.allowed-commands=make
sessionId: ci
workflows:
  release:
    description: Check a version, and publish it once someone approves
    concurrency: {limit: 1}
    nodes:
      - nodeId: start
        type: API_TRIGGER
      # With no defaultPort, anything but a version number fails the run before `make` sees it.
      - nodeId: is-version
        type: BRANCH
        config:
          mode: EXPRESSION
          cases:
            payload.version matches '\d+\.\d+\.\d+': valid
      - nodeId: lint
        type: PROCESS_EXECUTOR
        config:
          command: [make, lint]
          outputFormat: PASSTHROUGH
          engine: {idempotent: true}
      - nodeId: test
        type: PROCESS_EXECUTOR
        config:
          command: [make, test]
          timeout: 1800
          outputFormat: PASSTHROUGH
          engine: {idempotent: true, retry: {maxAttempts: 2}}
      - nodeId: approval
        type: WAIT_FOR_SIGNAL
        config: {signal: release, timeoutSeconds: 172800}
      # Neither idempotent nor retried: if a crash cuts it off, a person decides what happens next.
      - nodeId: publish
        type: PROCESS_EXECUTOR
        config:
          command: [make, publish]
          env: {VERSION: "${payload.version}"}
          outputFormat: PASSTHROUGH
      - nodeId: announce
        type: NOTIFY_TERMINAL
        config:
          url: decrypted:chat-webhook
          text: Released ${payload.version}, approved by ${metadata.signal.actor:-an operator}
          failureMode: CONTINUE
    edges:
      - {source: start, target: is-version}
      - {source: is-version, sourcePort: valid, target: lint}
      - {source: lint, target: test}
      - {source: test, target: approval}
      - {source: approval, target: publish}
      - {source: publish, target: announce}
