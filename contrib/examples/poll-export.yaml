# Asks a service for an export, polls until it is no longer running, and gives its address.
# With --data-dir, a restart goes on polling the same export instead of asking for another.
#
#   yukta run poll-export.yaml --payload '{"report": "sales"}' --var.api=https://api.example.com
sessionId: exports
workflows:
  export:
    description: Start an export and wait until it is ready
    nodes:
      - nodeId: start
        type: API_TRIGGER
      - nodeId: request
        type: HTTP_REQUEST
        config:
          method: POST
          url: ${sys.yukta.var.api}/exports
          body: {report: "${payload.report}"}
      # A round's reply is the next round's input, and each reply names the export.
      - nodeId: poll
        type: LOOP_PREDICATE
        config:
          targetPluginId: HTTP_REQUEST
          targetConfig:
            url: ${sys.yukta.var.api}/exports/${payload.body.id}
          exitCondition: payload.body.state != 'running'
          delayInterval: PT15S
          maxIterations: 1000
          maxDuration: PT30M
          failureStrategy: RETRY
      # With no defaultPort, any other state fails the run.
      - nodeId: outcome
        type: BRANCH
        config:
          mode: SELECT_KEY
          selector: payload.body.state
          cases: {ready: ready}
      - nodeId: link
        type: MAPPER
        config:
          mode: PROJECTION
          mapping: {report: start.report, url: payload.body.url}
      - nodeId: end
        type: CONSOLE_TERMINAL
    edges:
      - {source: start, target: request}
      - {source: request, target: poll}
      - {source: poll, target: outcome}
      - {source: outcome, sourcePort: ready, target: link}
      - {source: link, target: end}
