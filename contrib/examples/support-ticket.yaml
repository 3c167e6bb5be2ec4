# A help desk posts each new ticket, signed as Standard Webhooks says. The customer is looked up, a
# model sorts the ticket, and one POST files the three together. A refund above 100 waits for a
# person first. Whatever fails, at any step, becomes a line of dead-letters.jsonl.
#
#   export YUKTA_SECRET_HELPDESK_HOOK=whsec_...
#   yukta serve --load support-ticket.yaml --var.crm=https://crm.example.com --var.model=http://localhost:11434/v1
#   POST /hooks/helpdesk/ticket  {"id": 7, "customerId": 41, "text": "It came broken", "amount": 250}
sessionId: helpdesk
workflows:
  ticket:
    description: Sort a ticket and file it, with approval for large refunds
    onError: dead-letter
    nodes:
      - nodeId: ticket
        type: WEBHOOK_TRIGGER
        config: {auth: standard, secret: "decrypted:helpdesk-hook"}
      - nodeId: customer
        type: HTTP_REQUEST
        config:
          url: ${sys.yukta.var.crm}/customers/${payload.customerId}
          engine: {into: customer, retry: {maxAttempts: 3}}
      - nodeId: classify
        type: CLASSIFY
        config:
          provider: openai
          baseUrl: ${sys.yukta.var.model}
          model: llama3.2
          state: payload.text
          labels: {refund: Wants money back, fault: Something does not work, other: Anything else}
          engine: {retry: {maxAttempts: 3}}
      - nodeId: large-refund
        type: FILTER
        config:
          condition: "metadata.classification.label == 'refund' and (payload['amount'] ?: 0) > 100"
          discardPort: routine
      - nodeId: approval
        type: WAIT_FOR_SIGNAL
        config: {signal: refund, timeoutSeconds: 172800, routeByDecision: true}
      - nodeId: file
        type: HTTP_REQUEST
        config:
          method: POST
          url: ${sys.yukta.var.crm}/cases
          body:
            ticket: ${start:json}
            customer: ${payload.customer.body:json}
            category: ${metadata.classification.label}
          engine: {onDoubt: ROUTE} # If a crash cuts it off, it is a dead letter and is not sent twice.
      - nodeId: decline
        type: HTTP_REQUEST
        config:
          method: POST
          url: ${sys.yukta.var.crm}/tickets/${payload.id}/declined
          body: {because: "${metadata.signal.decision}"}
          engine: {onDoubt: ROUTE}
      - nodeId: dead-letter
        type: FILE_WRITE
        config: {baseDir: ., path: dead-letters.jsonl, format: jsonl}
      - {nodeId: done, type: CONSOLE_TERMINAL}
    edges:
      - {source: ticket, target: customer}
      - {source: customer, target: classify}
      - {source: classify, target: large-refund}
      - {source: large-refund, target: approval}
      - {source: large-refund, sourcePort: routine, target: file}
      - {source: approval, sourcePort: approve, target: file}
      - {source: approval, sourcePort: reject, target: decline}
      - {source: approval, sourcePort: timeout, target: decline}
      - {source: file, target: done}
      - {source: decline, target: done}
      - {source: dead-letter, target: done}
