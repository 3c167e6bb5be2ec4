# Sorts files by whether their checksum is the published one. From the repository's root:
#
#   .tools/bin/uv pip install --no-deps contrib/example-plugin
#   yukta test contrib/example-plugin
#   yukta run contrib/example-plugin/verify.yaml \
#     --payload '{"files": [{"name": "README.md", "sha256": "00"}]}'
nodes:
  - {nodeId: start, type: API_TRIGGER}
  - {nodeId: each, type: SPLITTER, config: {itemsPath: payload.files}}
  - nodeId: hash
    type: CHECKSUM
    config: {folder: ., path: "${payload.name}", engine: {into: found}}
  - nodeId: compare
    type: CHECKSUM_MATCH
    config: {expected: payload.sha256, actual: payload.found}
  - {nodeId: intact, type: CONSOLE_TERMINAL}
  - {nodeId: corrupt, type: CONSOLE_TERMINAL}
edges:
  - {source: start, target: each}
  - {source: each, target: hash}
  - {source: hash, target: compare}
  - {source: compare, sourcePort: intact, target: intact}
  - {source: compare, sourcePort: corrupt, target: corrupt}
