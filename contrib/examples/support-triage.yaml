# Sorts a support ticket, drafts a reply, and sends it once a person has approved it.
# A ticket that the model is unsure of, or that fails or is rejected, goes to dead-letters.jsonl.
#
#   export YUKTA_SECRET_OPENAI=...
#   yukta run contrib/examples/support-triage.yaml --var.helpdesk=https://helpdesk.example.com \
#     --payload '{"id": 7, "text": "I was charged twice"}'
sessionId: support
workflows:
  triage:
    description: Classify a ticket, draft a reply and send it after approval
    nodes:
      - nodeId: ticket
        type: API_TRIGGER
      - nodeId: classify
        type: CLASSIFY
        config:
          provider: openai
          model: gpt-4.1-mini
          apiKey: decrypted:openai
          state: payload.text
          labels:
            billing: Charges, invoices and refunds
            technical: Something does not work
            spam: Not a customer's request
          routeByLabel: true
          engine: {retry: {maxAttempts: 3}, onError: ROUTE}
      - nodeId: draft
        type: LLM_CALL
        config:
          provider: openai
          model: gpt-4.1-mini
          apiKey: decrypted:openai
          system: Write a short, kind reply to this ${metadata.classification.label} ticket.
          prompt: ${payload.text}
          maxTokens: 400
          budget: {maxTokens: 20000}
          engine: {retry: {maxAttempts: 3}, onError: ROUTE, into: draft}
      - nodeId: approval
        type: WAIT_FOR_SIGNAL
        config:
          signal: send
          timeoutSeconds: 86400
          engine: {onError: ROUTE}
      - nodeId: send
        type: HTTP_REQUEST
        config:
          method: POST
          url: ${sys.yukta.var.helpdesk}/tickets/${payload.id}/replies
          body: {text: "${payload.draft.content}"}
          engine: {onError: ROUTE, into: receipt}
      - nodeId: sent
        type: CONSOLE_TERMINAL
      - nodeId: ignored
        type: CONSOLE_TERMINAL
      - nodeId: letter
        type: MAPPER
        config:
          mode: PROJECTION
          mapping:
            content.id: payload.id
            content.text: payload.text
            content.reason: "exceptionDetail ?: 'The model was unsure'"
      - nodeId: keep
        type: FILE_WRITE
        config: {baseDir: ., path: dead-letters.jsonl, append: true}
      - nodeId: set-aside
        type: CONSOLE_TERMINAL
    edges:
      - {source: ticket, target: classify}
      - {source: classify, target: draft, sourcePort: billing}
      - {source: classify, target: draft, sourcePort: technical}
      - {source: classify, target: ignored, sourcePort: spam}
      - {source: classify, target: letter, sourcePort: uncertain}
      - {source: classify, target: letter, sourcePort: error}
      - {source: draft, target: approval}
      - {source: draft, target: letter, sourcePort: error}
      - {source: approval, target: send}
      - {source: approval, target: letter, sourcePort: error}
      - {source: send, target: sent}
      - {source: send, target: letter, sourcePort: error}
      - {source: letter, target: keep}
      - {source: keep, target: set-aside}
