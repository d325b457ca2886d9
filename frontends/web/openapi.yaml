openapi: 3.1.0
info:
  title: Bulkhead
  version: "1"
  description: >-
    The HTTP API of `bulkhead web`. docs/web.md has the WebSocket's protocol and what a session's
    token may do. Times are milliseconds since 1970. Bytes that are not UTF-8 are under the same key
    with `_base64` after it. Answers may gain fields.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers: [{url: "http://127.0.0.1:7420"}]
security: [{token: []}]

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "A GET may have `?token=` instead."}
  responses:
    Error:
      description: What went wrong, and what to do about it.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [code, message]
                properties:
                  code: &text {type: string}
                  message: *text
                  request: &id {type: string, pattern: "^m[0-9]+-[0-9]+$"}
                  ticket: *text
                  reply: &reply {$ref: "#/components/schemas/Reply"}
                  stall: &stall {type: object, description: A pause or a spent budget holds the work up., required: [cause, message], properties: {cause: {enum: [pause, budget]}, message: *text}}
    Done:
      description: It is done.
      content: {application/json: {schema: {type: object}}}
    Download:
      description: The bytes, as an attachment that a browser saves and does not run.
      content: {application/octet-stream: {}}
    Budgets:
      description: The session's budget, and then its agents'.
      content:
        application/json:
          schema: {type: object, required: [budgets], properties: {budgets: {type: array, items: {type: object, required: [used, limits]}}}}
  schemas:
    Attachment:
      type: object
      required: [name, ref]
      additionalProperties: false
      properties:
        name: *text
        ref: &ref {type: string, pattern: "^sha256:[0-9a-f]{64}$"}
        size: &count {type: integer, minimum: 0}
        kind: {enum: [file, tree]}
        executable: &flag {type: boolean}
        ticket: {type: string, description: What a session's token needs to fetch or attach it.}
    Message:
      type: object
      required: [id, from, to, artifacts]
      properties:
        id: *id
        from: *text
        to: *text
        body: &any {description: Any value.}
        body_base64: *text
        artifacts: &attachments {type: array, items: {$ref: "#/components/schemas/Attachment"}}
        request: *flag
        attempt: *count
        ticket: *text
    Reply:
      type: object
      required: [id, from, ok, ended, artifacts]
      properties: {id: *id, from: *text, body: *any, body_base64: *text, artifacts: *attachments, ok: *flag, ended: *text, exit_code: {type: integer}, error: *text}
    Session:
      type: object
      description: As `bulkhead ps --json` has it. A token without `trace` gets only what is required.
      required: [name, state, created_at, agents]
      properties:
        name: *text
        state: {enum: [running, stopping, stopped]}
        id: {type: string, description: "Stands for this session in a path, and never for a later one of its name."}
        created_at: *count
        dead_letters: *count
        approvals: *count
        agents:
          type: array
          items: {type: object, required: [name, state], properties: {name: *text, state: *text, mail: *count, held: *count, waits_for: *text}}
  parameters:
    session: {name: session, in: path, required: true, description: Its name or its id., schema: {type: string, pattern: "^[A-Za-z][A-Za-z0-9_-]*(@[0-9a-f]+)?$"}}
    agent: {name: agent, in: path, required: true, schema: &instance {type: string, pattern: "^[A-Za-z][A-Za-z0-9_.-]*$"}}
    message: {name: message, in: path, required: true, schema: *id}
    ref: {name: ref, in: path, required: true, schema: *ref}
    ticket: {name: ticket, in: query, schema: *text, description: "For a session's token: what came with the id or ref."}
    after: {name: after, in: query, schema: *id, description: The last id of the page before.}
    follow: {name: follow, in: query, schema: *flag, description: Waits until there is something.}
    usage: {name: usage, in: query, schema: *flag, description: "Measures CPU, memory and disk."}
    path: {name: path, in: query, schema: *text, description: "In the sandbox, from its working folder."}

paths:
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      responses:
        "200": {description: In the text format., content: {text/plain: {schema: *text}}}
        default: &error {$ref: "#/components/responses/Error"}
  /v1/health:
    get:
      operationId: health
      summary: Whether the broker answers and can write
      responses:
        "200":
          description: It can.
          content: {application/json: {schema: {type: object, required: [ok, version], properties: {ok: {const: true}, version: *text}}}}
        default: *error
  /v1/openapi.yaml:
    get:
      operationId: openapi
      summary: This file
      responses: {"200": {description: This file., content: {application/yaml: {}}}, default: *error}
  /v1/topologies:
    get:
      operationId: topologies
      summary: The topologies that may be started
      responses:
        "200":
          description: Those given with --topology.
          content:
            application/json:
              schema: {type: object, required: [topologies], properties: {topologies: {type: array, items: {type: object, required: [name], properties: {name: &name {type: string, pattern: "^[A-Za-z][A-Za-z0-9_-]*$"}}}}}}
        default: *error
  /v1/sessions:
    get:
      operationId: sessions
      summary: List the sessions
      parameters: [&usage {$ref: "#/components/parameters/usage"}]
      responses:
        "200":
          description: All of the broker's.
          content:
            application/json:
              schema: {type: object, required: [sessions], properties: {sessions: {type: array, items: &session {$ref: "#/components/schemas/Session"}}}}
        default: *error
    post:
      operationId: up
      summary: Start a session
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [topology]
              additionalProperties: false
              properties:
                topology: *name
                name: *name
                params: &texts {type: object, additionalProperties: *text}
                secrets: *texts
                linger_ms: {type: number, minimum: 0, description: It is removed this long after its last socket closes.}
      responses:
        "201":
          description: Its agents have started, or failed to.
          content:
            application/json:
              schema: {type: object, required: [session, warnings], properties: {session: *session, warnings: {type: array, items: *text}}}
        default: *error
  /v1/sessions/{session}:
    parameters: &in_session [&s {$ref: "#/components/parameters/session"}]
    get:
      operationId: ps
      summary: A session's state
      parameters: [*usage]
      responses: {"200": {description: The session., content: {application/json: {schema: *session}}}, default: *error}
    delete:
      operationId: rm
      summary: Stop a session and delete its data
      responses:
        "200":
          description: It is gone.
          content:
            application/json:
              schema: {type: object, required: [unsaved], properties: {unsaved: {type: array, items: *text, description: The unsaved work that went with it.}}}
        default: *error
  /v1/sessions/{session}/stop:
    parameters: *in_session
    post:
      operationId: down
      summary: Stop a session and keep its data
      responses: &done {"200": {$ref: "#/components/responses/Done"}, default: *error}
  /v1/sessions/{session}/pause:
    parameters: *in_session
    post:
      operationId: pause
      summary: Freeze an agent, or all
      requestBody: &which {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {agent: *instance}}}}}
      responses: *done
  /v1/sessions/{session}/resume:
    parameters: *in_session
    post: {operationId: resume, summary: Undo a pause, requestBody: *which, responses: *done}
  /v1/sessions/{session}/restart:
    parameters: *in_session
    post:
      operationId: restart
      summary: Give one agent a new life; with `fresh`, on an empty volume
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, additionalProperties: false, required: [agent], properties: {agent: *instance, fresh: {type: boolean}}}}}
      responses: *done
  /v1/sessions/{session}/tokens:
    parameters: *in_session
    post:
      operationId: mint
      summary: Make an expiring token for this session alone
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                send_to: {type: array, items: *instance}
                see: {type: array, items: *instance}
                grants: {type: array, items: {enum: [exec, files, trace, approvals, preview, upload]}}
                artifacts: {type: array, items: *ref, description: Those whose tickets are wanted.}
                ttl_ms: {type: number, minimum: 1, maximum: 2592000000, default: 3600000}
      responses:
        "201":
          description: The token.
          content: {application/json: {schema: {type: object, required: [token, expires_at, tickets], properties: {token: *text, expires_at: *count, tickets: {type: object, additionalProperties: *text}}}}}
        default: *error
  /v1/sessions/{session}/socket:
    parameters: *in_session
    get:
      operationId: socket
      summary: The session's WebSocket
      parameters: [{name: tie, in: query, schema: *flag, description: "Keeps a session that has linger_ms. By default, only for a session's token."}]
      responses: {"101": {description: Calls and answers follow as JSON.}, default: *error}
  /v1/sessions/{session}/graph:
    parameters: *in_session
    get:
      operationId: graph
      summary: What the topology declares
      responses:
        "200":
          description: Its names and links.
          content:
            application/json:
              schema:
                type: object
                required: [nodes, links]
                properties:
                  nodes: {type: array, items: {type: object, required: [name, kind], properties: {name: *text, kind: {enum: [agent, queue, topic, board, service]}, description: *text}}}
                  links: {type: array, items: {type: object, required: [from, to, approve], properties: {from: *text, to: *text, approve: *flag, replies: *flag, artifacts: *flag}}}
        default: *error
  /v1/sessions/{session}/events:
    parameters: *in_session
    get:
      operationId: events
      summary: A page of the journal
      parameters:
        - {name: cursor, in: query, schema: *count}
        - {name: from_end, in: query, schema: *flag}
        - {name: lives, in: query, schema: *flag, description: Leaves out messages.}
        - &follow {$ref: "#/components/parameters/follow"}
      responses:
        "200":
          description: Events as `bulkhead trace --json` has them; none when there are no more.
          content:
            application/json:
              schema:
                type: object
                required: [events, cursor, trimmed, stopped]
                properties: {events: {type: array, items: {type: object, required: [event, at]}}, cursor: *count, trimmed: *flag, stopped: *flag}
        default: *error
  /v1/sessions/{session}/logs:
    parameters: *in_session
    get:
      operationId: logs
      summary: A page of what the agents printed
      parameters:
        - {name: agent, in: query, schema: *instance}
        - {name: message, in: query, schema: *id, description: Of the life that last held it.}
        - {name: cursor, in: query, schema: *text, description: 'From the last answer, or "end".'}
        - *follow
      responses:
        "200":
          description: Pieces, which need not be whole lines or characters.
          content:
            application/json:
              schema:
                type: object
                required: [output, cursor, stopped]
                properties:
                  output: {type: array, items: {type: object, required: [agent, stream, at], properties: {agent: *text, stream: {enum: [stdout, stderr]}, at: *count, data: *text, data_base64: *text}}}
                  cursor: *text
                  stopped: *flag
        default: *error
  /v1/sessions/{session}/send:
    parameters: *in_session
    post:
      operationId: send
      summary: Send a message as the operator
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [to]
              additionalProperties: false
              properties: {to: *instance, body: *any, body_base64: *text, artifacts: *attachments, key: *text, cause: *id, template: *text, timeout_ms: &ms {type: number, minimum: 0}}
      responses: &posted
        "200":
          description: It is stored. An `ask` that is not detached has the reply too.
          content: {application/json: {schema: {type: object, required: [message, ticket], properties: {message: *id, ticket: *text, reply: *reply}}}}
        default: *error
  /v1/sessions/{session}/ask:
    parameters: *in_session
    post:
      operationId: ask
      summary: Send a request, and wait for its reply
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [to]
              additionalProperties: false
              properties: {to: *instance, body: *any, body_base64: *text, artifacts: *attachments, key: *text, cause: *id, template: *text, timeout_ms: *ms, detach: *flag, mail: *flag}
      responses: *posted
  /v1/sessions/{session}/recv:
    parameters: *in_session
    post:
      operationId: recv
      summary: Take the operator's mail
      description: Each message is acknowledged once the answer has left, unless it is a request or `hold` is set.
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {from: *instance, max: {type: integer, minimum: 1}, timeout_ms: *ms, hold: *flag}}
      responses: &messages
        "200":
          description: The oldest first; none when there are no more.
          content:
            application/json:
              schema: {type: object, required: [messages], properties: {messages: &list {type: array, items: {$ref: "#/components/schemas/Message"}}}}
        default: *error
  /v1/sessions/{session}/messages/{message}:
    parameters: &ticketed [*s, &m {$ref: "#/components/parameters/message"}, &ticket {$ref: "#/components/parameters/ticket"}]
    get:
      operationId: status
      summary: Where a message is
      responses:
        "200":
          description: Its state.
          content: {application/json: {schema: {type: object, required: [message, state, to], properties: {message: *id, state: *text, to: *text, attempt: *count, stall: *stall}}}}
        default: *error
  /v1/sessions/{session}/messages/{message}/reply:
    parameters: *ticketed
    get:
      operationId: wait
      summary: Wait for the reply to a request
      parameters: [{name: timeout_ms, in: query, schema: *count}]
      responses:
        "200": {description: How it ended., content: {application/json: {schema: {type: object, required: [reply], properties: {reply: *reply}}}}}
        default: *error
    post:
      operationId: reply
      summary: Answer a request that `recv` gave
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {body: *any, body_base64: *text, artifacts: *attachments, error: *text}}
      responses: *done
  /v1/sessions/{session}/messages/{message}/ack:
    parameters: &of_message [*s, *m]
    post: {operationId: ack, summary: Settle a message that `recv` held, responses: *done}
  /v1/sessions/{session}/messages/{message}/cancel:
    parameters: *ticketed
    post: {operationId: cancel, summary: End a message that is queued or held, responses: *done}
  /v1/sessions/{session}/messages/{message}/stream:
    parameters: *ticketed
    get:
      operationId: stream
      summary: The answer to a request, as far as it has been streamed
      parameters: [{name: cursor, in: query, schema: *count}, *follow]
      responses:
        "200":
          description: What came after the cursor.
          content: {application/json: {schema: {type: object, required: [cursor, ended], properties: {data: *text, data_base64: *text, cursor: *count, ended: *flag}}}}
        default: *error
  /v1/sessions/{session}/boards/{board}:
    parameters: [*s, {name: board, in: path, required: true, schema: *name}]
    get:
      operationId: board_list
      summary: A page of a board's keys and values
      parameters: [{name: prefix, in: query, schema: *text}, {name: after, in: query, schema: *text}]
      responses:
        "200":
          description: By key.
          content:
            application/json:
              schema: {type: object, required: [entries, revision, more], properties: {entries: {type: array, items: {type: object, required: [key, version, by]}}, revision: *count, more: *flag}}
        default: *error
  /v1/sessions/{session}/dead:
    parameters: *in_session
    get:
      operationId: dead_list
      summary: A page of dead letters
      parameters: [&after {$ref: "#/components/parameters/after"}]
      responses:
        "200": {description: The oldest first., content: {application/json: {schema: {type: object, required: [letters], properties: {letters: *list}}}}}
        default: *error
  /v1/sessions/{session}/dead/{message}:
    parameters: *of_message
    delete: {operationId: dead_drop, summary: Delete a dead letter, responses: *done}
  /v1/sessions/{session}/dead/{message}/retry:
    parameters: *of_message
    post: {operationId: dead_retry, summary: Put a dead letter back, responses: *done}
  /v1/sessions/{session}/approvals:
    parameters: *in_session
    get: {operationId: approvals, summary: A page of the messages that wait for a person, parameters: [*after], responses: *messages}
  /v1/sessions/{session}/approvals/{message}/approve:
    parameters: *of_message
    post: {operationId: approve, summary: Release a message, responses: *done}
  /v1/sessions/{session}/approvals/{message}/reject:
    parameters: *of_message
    post:
      operationId: reject
      summary: Refuse a message, and tell its sender why
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {reason: *text}}}}}
      responses: *done
  /v1/sessions/{session}/budget:
    parameters: *in_session
    get:
      operationId: budget
      summary: What has been used, and the limits
      responses: &budgets {"200": {$ref: "#/components/responses/Budgets"}, default: *error}
    post:
      operationId: budget_set
      summary: Set limits of the session, or of an agent
      requestBody:
        content:
          application/json:
            schema: {type: object, additionalProperties: false, properties: {agent: *name, messages: *count, chain: *count, cpu_ms: *count, tokens: *count}}
      responses: *budgets
  /v1/sessions/{session}/artifacts:
    parameters: *in_session
    post:
      operationId: upload
      summary: Store a file, to attach it
      requestBody: {content: {application/octet-stream: {schema: {type: string, format: binary}}}}
      responses:
        "201":
          description: It is stored.
          content: {application/json: {schema: {type: object, required: [ref, size, ticket], properties: {ref: *ref, size: *count, ticket: *text}}}}
        default: *error
  /v1/sessions/{session}/artifacts/{ref}:
    parameters: &of_artifact [*s, {$ref: "#/components/parameters/ref"}, *ticket]
    get:
      operationId: download
      summary: Fetch a file, or one file of a folder
      parameters:
        - {name: name, in: query, schema: *text, description: To save it under.}
        - {name: path, in: query, schema: *text, description: In a folder.}
      responses: &download {"200": {$ref: "#/components/responses/Download"}, default: *error}
  /v1/sessions/{session}/artifacts/{ref}/entries:
    parameters: *of_artifact
    get:
      operationId: entries
      summary: All that is in a folder
      responses:
        "200":
          description: Each folder comes before what is in it.
          content:
            application/json:
              schema: {type: object, required: [entries], properties: {entries: {type: array, items: {type: object, required: [kind], properties: {path: *text, kind: {enum: [file, folder, symlink]}, size: *count, target: *text}}}}}
        default: *error
  /v1/sessions/{session}/agents/{agent}/files:
    parameters: &of_path [*s, &agent {$ref: "#/components/parameters/agent"}, {$ref: "#/components/parameters/path"}]
    get:
      operationId: files
      summary: List a folder of an agent's
      responses:
        "200":
          description: The first 5,000 by name.
          content:
            application/json:
              schema: {type: object, required: [entries, more], properties: {more: *flag, entries: {type: array, items: {type: object, required: [kind, size], properties: {name: *text, kind: {enum: [file, folder, symlink, other]}, size: *count}}}}}
        default: *error
  /v1/sessions/{session}/agents/{agent}/file:
    parameters: *of_path
    get: {operationId: file, summary: Fetch a file of an agent's, responses: *download}
  /v1/sessions/{session}/agents/{agent}/exec:
    parameters: &of_agent [*s, *agent]
    post:
      operationId: exec
      summary: Run a command in an agent's sandbox
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [argv], additionalProperties: false, properties: {argv: {type: array, minItems: 1, items: *text}, input: *text, input_base64: *text, timeout_ms: *ms}}
      responses:
        "200":
          description: It has ended, and printed at most 4 MiB on each stream.
          content:
            application/json:
              schema: {type: object, required: [exit_code, timed_out], properties: {exit_code: {type: integer}, out: *text, out_base64: *text, err: *text, err_base64: *text, timed_out: *flag}}
        default: *error
  /v1/sessions/{session}/agents/{agent}/previews:
    parameters: *of_agent
    post:
      operationId: preview
      summary: Make a link to a server that an agent runs
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [port], additionalProperties: false, properties: {port: {type: integer, minimum: 1, maximum: 65535}}}}}
      responses:
        "201":
          description: It is on an origin of its own.
          content: {application/json: {schema: {type: object, required: [url, expires_at], properties: {url: *text, expires_at: *count}}}}
        default: *error
