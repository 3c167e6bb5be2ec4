# Every night, copies a supplier's products into SQLite. A row that is malformed or that the
# database refuses goes to dead-letters.jsonl with the reason, and the rest carry on. So does a
# night on which the supplier is down.
#
#   export YUKTA_SECRET_SUPPLIER_TOKEN=...
#   yukta run nightly-import.yaml --data-dir state --var.supplier=https://supplier.example.com
sessionId: catalogue
workflows:
  import:
    description: Import the supplier's products at 02:30
    onError: explain
    nodes:
      - nodeId: nightly
        type: SCHEDULE_TRIGGER
        config: {cron: 30 2 * * *, zone: Europe/London}
      - nodeId: table
        type: SQL_QUERY
        config:
          url: sqlite:///products.db
          sql: CREATE TABLE IF NOT EXISTS products (sku TEXT PRIMARY KEY, name TEXT, cents INTEGER CHECK (cents >= 0))
          engine: {idempotent: true, into: table}
      - nodeId: fetch
        type: HTTP_REQUEST
        config:
          url: ${sys.yukta.var.supplier}/products
          headers: {Authorization: "Bearer ${decrypted:supplier-token}"}
          engine:
            retry: {maxAttempts: 5, backoffMs: 2000, maxBackoffMs: 30000}
      - nodeId: each
        type: SPLITTER
        config: {itemsPath: payload.body.products}
      - nodeId: check
        type: VALIDATE
        config:
          required: [sku, name, cents]
          types: {sku: string, name: string, cents: number}
      - nodeId: save
        type: SQL_QUERY
        config:
          url: sqlite:///products.db
          sql: >-
            INSERT INTO products (sku, name, cents) VALUES (?, ?, ?)
            ON CONFLICT (sku) DO UPDATE SET name = excluded.name, cents = excluded.cents
          params: [sku, name, cents]
          engine: {idempotent: true}
      - nodeId: saved
        type: CONSOLE_TERMINAL
      - nodeId: explain
        type: MAPPER
        config:
          mode: PROJECTION
          mapping:
            content.day: "#now().date()"
            content.reason: "exceptionDetail ?: failureReason"
            content.input: payload
      - nodeId: dead-letter
        type: FILE_WRITE
        config: {baseDir: ., path: dead-letters.jsonl, append: true}
      - nodeId: set-aside
        type: CONSOLE_TERMINAL
    edges:
      - {source: nightly, target: table}
      - {source: table, target: fetch}
      - {source: fetch, target: each}
      - {source: each, target: check}
      - {source: check, target: save}
      - {source: save, target: saved}
      - {source: check, sourcePort: invalid, target: explain}
      - {source: explain, target: dead-letter}
      - {source: dead-letter, target: set-aside}
