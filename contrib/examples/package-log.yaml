# Reports the packages that dpkg has installed or upgraded on this machine, 50 to a request.
#
#   python contrib/examples/receiver.py &
#   yukta run contrib/examples/package-log.yaml
#
# To post somewhere else, add: --payload '{"url": "https://example.org/packages"}'
sessionId: packages
workflows:
  report:
    description: Post the package manager's history in batches
    nodes:
      - nodeId: start
        type: API_TRIGGER
      - nodeId: read
        type: FILE_READ
        config: {baseDir: /var/log, path: dpkg.log, format: lines}
      # A line that passes: 2025-06-24 14:36:25 upgrade libudev1:amd64 252.36-1 252.38-1
      - nodeId: changes
        type: FILTER
        config:
          condition: payload matches '\S+ \S+ (install|upgrade) \S+ \S+ \S+'
      - nodeId: describe
        type: MAPPER
        config:
          mode: PROJECTION
          mapping:
            date: payload.split(' ')[0]
            action: payload.split(' ')[2]
            package: payload.split(' ')[3]
            version: payload.split(' ')[5]
      - nodeId: batch
        type: AGGREGATE
        config: {size: 50}
      - nodeId: post
        type: HTTP_REQUEST
        config:
          method: POST
          url: ${start.url:-http://127.0.0.1:8099/packages}
          body: {packages: "${payload.items:json}"}
      - nodeId: receipt
        type: MAPPER
        config:
          mode: PROJECTION
          mapping: {status: payload.status, answer: payload.body}
      - nodeId: end
        type: CONSOLE_TERMINAL
    edges:
      - {source: start, target: read}
      - {source: read, target: changes}
      - {source: changes, target: describe}
      - {source: describe, target: batch}
      - {source: batch, target: post}
      - {source: post, target: receipt}
      - {source: receipt, target: end}
