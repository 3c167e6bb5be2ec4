# Every night, pages through a supplier's products, adds each one's stock without exceeding the
# supplier's rate limit, saves them to PostgreSQL in batches, and posts one summary. A night that
# is still at work makes the next one skip. What fails goes to dead-letters.jsonl.
#
#   psql shop -c 'CREATE TABLE products (sku text PRIMARY KEY, name text, stock integer)'
#   export YUKTA_SECRET_SUPPLIER=... YUKTA_SECRET_DATABASE=postgresql://... YUKTA_SECRET_CHAT_WEBHOOK=https://...
#   yukta serve --load nightly-import.yaml --var.supplier=https://supplier.example.com
sessionId: catalogue
workflows:
  import:
    description: Import the supplier's products at 02:30
    concurrency: {limit: 1, onLimit: SKIP}
    onError: dead-letter
    nodes:
      - nodeId: nightly
        type: SCHEDULE_TRIGGER
        config: {runPerTick: true, cron: 30 2 * * *, zone: Europe/London, catchUp: last}
      - nodeId: products
        type: HTTP_REQUEST
        config:
          url: ${sys.yukta.var.supplier}/products?limit=500
          headers: &token {Authorization: "Bearer ${decrypted:supplier}"}
          paginate: {items: body.items, next: "body['next']", param: cursor}
          engine: {rateLimit: &rate {perSecond: 50, key: supplier}, retry: {maxAttempts: 5}}
      - nodeId: stock
        type: HTTP_REQUEST
        config:
          url: ${sys.yukta.var.supplier}/stock/${payload.sku}
          headers: *token
          engine: {rateLimit: *rate, retry: {maxAttempts: 5}, into: stock}
      - nodeId: row
        type: MAPPER
        config:
          mode: PROJECTION
          mapping: {sku: payload.sku, name: payload.name, stock: payload.stock.body.count}
      - {nodeId: batch, type: AGGREGATE, config: {size: 500}}
      - nodeId: save
        type: SQL_QUERY
        config:
          url: decrypted:database
          sql: >-
            INSERT INTO products (sku, name, stock) VALUES (?, ?, ?)
            ON CONFLICT (sku) DO UPDATE SET name = excluded.name, stock = excluded.stock
          rows: payload.items
          params: [sku, name, stock]
          engine: {idempotent: true, retry: {maxAttempts: 5}}
      - nodeId: dead-letter
        type: FILE_WRITE
        config:
          baseDir: .
          path: dead-letters.jsonl
          format: jsonl
          engine: {idempotent: true} # After a crash, rather a line twice than a night that stops.
      - {nodeId: failed, type: MAPPER, config: {mode: PROJECTION, mapping: {failures: "1"}}}
      - {nodeId: everything, type: AGGREGATE, config: {emitEmpty: true}}
      - nodeId: totals
        type: MAPPER
        config:
          mode: PROJECTION
          mapping:
            saved: "payload.items.![#this['updated'] ?: 0].sum()"
            failures: "payload.items.![#this['failures'] ?: 0].sum()"
      - nodeId: summary
        type: NOTIFY_TERMINAL
        config:
          url: decrypted:chat-webhook
          text: "Products saved: ${payload.saved}. Failures: ${payload.failures}."
    edges:
      - {source: nightly, target: products}
      - {source: products, target: stock}
      - {source: stock, target: row}
      - {source: row, target: batch}
      - {source: batch, target: save}
      - {source: save, target: everything}
      - {source: dead-letter, target: failed}
      - {source: failed, target: everything}
      - {source: everything, target: totals}
      - {source: totals, target: summary}
