openapi: 3.0.3
info:
  title: exitvane admin API
  version: "1"
  description: >-
    What exitvane has learned about each exit and origin, and an operator's controls.
    An unknown parameter is refused. An empty one counts as absent in a GET and is refused in a control,
    as is a body where none is described.
    Write a / in a name as %2F.
  license: {name: Apache-2.0}
servers:
  - url: http://localhost:2019/exitvane
    description: Caddy's admin endpoint. A dashboard's site serves the same routes.
paths:
  /status:
    get:
      operationId: getStatus
      summary: "Totals, pools, sources, state and notices"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Status"}}
        default: {$ref: "#/components/responses/Error"}
  /sources:
    get:
      operationId: listSources
      summary: The lists that feed the pools
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/SourcePage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /sources/refresh:
    post:
      operationId: refreshSources
      summary: Read the lists again now
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/SourcePage"}}
        default: {$ref: "#/components/responses/Error"}
  /backup:
    get:
      operationId: getBackup
      summary: A whole state file. The dashboard does not serve it
      responses:
        "200":
          description: OK
          content:
            application/octet-stream: {schema: {type: string, format: binary}}
        default: {$ref: "#/components/responses/Error"}
  /policies:
    get:
      operationId: listPolicies
      summary: "Built-in and named policies, with their users"
      parameters:
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/PolicyPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /policies/{id}:
    get:
      operationId: getPolicy
      summary: "One policy, by name or alias"
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Policy"}}
        default: {$ref: "#/components/responses/Error"}
  /users:
    get:
      operationId: listUsers
      summary: "The accounts of each handler, with their limits"
      parameters:
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/UserPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /exits:
    get:
      operationId: listExits
      summary: Exits with their state and its reason
      parameters:
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/exitState"
        - $ref: "#/components/parameters/drop"
        - $ref: "#/components/parameters/country"
        - $ref: "#/components/parameters/range"
        - $ref: "#/components/parameters/asn"
        - $ref: "#/components/parameters/gateway"
        - $ref: "#/components/parameters/cohort"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ExitPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /exits/disable:
    post:
      operationId: disableExits
      summary: "Disable several exits: those in the body, or those that match the filters"
      parameters:
        - $ref: "#/components/parameters/all"
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/country"
        - $ref: "#/components/parameters/drop"
        - $ref: "#/components/parameters/range"
        - $ref: "#/components/parameters/asn"
        - $ref: "#/components/parameters/gateway"
        - $ref: "#/components/parameters/cohort"
      requestBody: {$ref: "#/components/requestBodies/ExitIDs"}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledExits"}}
        default: {$ref: "#/components/responses/Error"}
  /exits/enable:
    post:
      operationId: enableExits
      summary: "Enable several exits: those in the body, or those that match the filters"
      parameters:
        - $ref: "#/components/parameters/all"
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/country"
        - $ref: "#/components/parameters/drop"
        - $ref: "#/components/parameters/range"
        - $ref: "#/components/parameters/asn"
        - $ref: "#/components/parameters/gateway"
        - $ref: "#/components/parameters/cohort"
      requestBody: {$ref: "#/components/requestBodies/ExitIDs"}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledExits"}}
        default: {$ref: "#/components/responses/Error"}
  /exits/{id}:
    get:
      operationId: getExit
      summary: One exit
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Exit"}}
        default: {$ref: "#/components/responses/Error"}
  /exits/{id}/release:
    post:
      operationId: releaseExit
      summary: "End an exit's cooldowns and keep its evidence"
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledExit"}}
        default: {$ref: "#/components/responses/Error"}
  /exits/{id}/disable:
    post:
      operationId: disableExit
      summary: Take an exit out of use until it is enabled
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledExit"}}
        default: {$ref: "#/components/responses/Error"}
  /exits/{id}/enable:
    post:
      operationId: enableExit
      summary: Put a disabled exit back
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledExit"}}
        default: {$ref: "#/components/responses/Error"}
  /exits/{id}/probe:
    post:
      operationId: probeExit
      summary: "Run an exit's health check and wait for it"
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Probe"}}
        default: {$ref: "#/components/responses/Error"}
  /pools/{name}/exits:
    post:
      operationId: addPoolExits
      summary: Add exits from a list in any format; on the admin endpoint only
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
        - {name: scheme, in: query, description: For lines that name none, schema: {type: string}}
        - {name: country, in: query, description: For lines that name none, schema: {type: string}}
        - {name: cohort, in: query, description: For lines that name none, schema: {type: string}}
      requestBody:
        required: true
        content:
          "*/*": {schema: {type: string, maxLength: 33554432}}
      responses:
        "200":
          description: OK
          content:
            application/json:
              schema:
                type: object
                properties:
                  pool: {type: string}
                  exits: {type: array, items: {type: string}, description: The id of each exit in the body}
                  added: {type: integer, description: How many of them are new}
                  skipped: {type: integer}
                  problems: {type: array, items: {type: object, properties: {line: {type: integer}, reason: {type: string}}}}
                  stored: {type: boolean, description: False if state is off or failing}
        default: {$ref: "#/components/responses/Error"}
  /pools/{name}/exits/{id}:
    delete:
      operationId: removePoolExit
      summary: Remove an added exit; on the admin endpoint only
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json:
              schema: {type: object, properties: {pool: {type: string}, exit: {type: string}, stored: {type: boolean}}}
        default: {$ref: "#/components/responses/Error"}
  /origins:
    get:
      operationId: listOrigins
      summary: Origins with their diagnosis
      parameters:
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/diagnosis"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/OriginPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /origins/{id}:
    get:
      operationId: getOrigin
      summary: One origin with its history and last failures
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Origin"}}
        default: {$ref: "#/components/responses/Error"}
  /origins/{id}/pause:
    post:
      operationId: pauseOrigin
      summary: "Hold an origin's traffic for a time"
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/for"
      requestBody:
        content:
          application/json: {schema: {type: object, properties: {for: {type: string, example: 10m}}}}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledOrigin"}}
        default: {$ref: "#/components/responses/Error"}
  /origins/{id}/resume:
    post:
      operationId: resumeOrigin
      summary: End a pause
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledOrigin"}}
        default: {$ref: "#/components/responses/Error"}
  /origins/{id}/release:
    post:
      operationId: releaseOrigin
      summary: "End an origin's cooldowns and backoff, and keep its scores and quota"
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledOrigin"}}
        default: {$ref: "#/components/responses/Error"}
  /origins/{id}/limit:
    delete:
      operationId: forgetLimit
      summary: "Forget an origin's learned and announced limits"
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledOrigin"}}
        default: {$ref: "#/components/responses/Error"}
  /origins/{id}/shapes/{shape}:
    delete:
      operationId: forgetShape
      summary: Forget a learned shape, and end the cooldowns that it caused
      parameters:
        - $ref: "#/components/parameters/id"
        - {name: shape, in: path, required: true, description: "The shape's id.", schema: {type: string}}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledOrigin"}}
        default: {$ref: "#/components/responses/Error"}
  /sessions:
    get:
      operationId: listSessions
      summary: Sessions with their pins and recent decisions
      parameters:
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/user"
        - $ref: "#/components/parameters/exit"
        - $ref: "#/components/parameters/demoted"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/SessionPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /sessions/{name}:
    get:
      operationId: getSession
      summary: One session
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/user"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Session"}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: deleteSession
      summary: Forget a session and its pins
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/user"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Deleted"}}
        default: {$ref: "#/components/responses/Error"}
  /sessions/{name}/repin:
    post:
      operationId: repinSession
      summary: "Move a session to another exit, or return 409 if there is none"
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/user"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledSession"}}
        default: {$ref: "#/components/responses/Error"}
  /sessions/{name}/restore:
    post:
      operationId: restoreSession
      summary: End a demotion
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/user"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledSession"}}
        default: {$ref: "#/components/responses/Error"}
  /feedback:
    post:
      operationId: sendFeedback
      summary: Report a response that the proxy could not see
      parameters:
        - $ref: "#/components/parameters/user"
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Feedback"}}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Receipt"}}
        default: {$ref: "#/components/responses/Error"}
  /requests:
    get:
      operationId: listRequests
      summary: "Recent requests that failed or needed more than one attempt, the latest first"
      parameters:
        - {name: q, in: query, description: "Part of the URL, origin, user or session, in any letter case.", schema: {type: string}}
        - {name: origin_q, in: query, description: "Part of the origin, in any letter case.", schema: {type: string}}
        - {name: user_q, in: query, description: "Part of the user, in any letter case.", schema: {type: string}}
        - {name: session_q, in: query, description: "Part of the session, in any letter case.", schema: {type: string}}
        - {name: exit_q, in: query, description: "Part of an attempt's exit, in any letter case.", schema: {type: string}}
        - {name: id, in: query, description: An Exitvane-Attempt-Id., schema: {type: string}}
        - {name: failed, in: query, description: "Only those that failed, or that a retry delivered.", schema: {type: boolean}}
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/user"
        - $ref: "#/components/parameters/session"
        - $ref: "#/components/parameters/exit"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/RequestPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /requests/{number}:
    get:
      operationId: getRequest
      summary: One request's record
      parameters:
        - {name: number, in: path, required: true, schema: {type: integer}}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Request"}}
        default: {$ref: "#/components/responses/Error"}
  /matrix:
    get:
      operationId: listCells
      summary: "Pairs, or with by their classes"
      parameters:
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/exit"
        - $ref: "#/components/parameters/by"
        - $ref: "#/components/parameters/pairState"
        - $ref: "#/components/parameters/range"
        - $ref: "#/components/parameters/asn"
        - $ref: "#/components/parameters/gateway"
        - $ref: "#/components/parameters/cohort"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/MatrixRowPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: forgetCells
      summary: Forget the pairs that match
      parameters:
        - $ref: "#/components/parameters/all"
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/exit"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Deleted"}}
        default: {$ref: "#/components/responses/Error"}
  /matrix/release:
    post:
      operationId: releasePair
      summary: "End one pair's cooldown, also in an isolated range, and keep its evidence"
      parameters:
        - {name: origin, in: query, required: true, schema: {type: string}}
        - {name: exit, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ControlledPair"}}
        default: {$ref: "#/components/responses/Error"}
  /heatmap:
    get:
      operationId: getHeatmap
      summary: A page of exits or classes by a page of origins
      parameters:
        - $ref: "#/components/parameters/by"
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/country"
        - $ref: "#/components/parameters/rowState"
        - $ref: "#/components/parameters/rowSort"
        - $ref: "#/components/parameters/rowLimit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/origin_q"
        - $ref: "#/components/parameters/origin_state"
        - $ref: "#/components/parameters/origin_sort"
        - $ref: "#/components/parameters/origin_limit"
        - $ref: "#/components/parameters/origin_offset"
        - $ref: "#/components/parameters/range"
        - $ref: "#/components/parameters/asn"
        - $ref: "#/components/parameters/gateway"
        - $ref: "#/components/parameters/cohort"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Heatmap"}}
        default: {$ref: "#/components/responses/Error"}
  /reports/findings:
    get:
      operationId: listFindings
      summary: "What needs attention, the most important first"
      parameters:
        - $ref: "#/components/parameters/level"
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/FindingPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /reports/limits:
    get:
      operationId: reportLimits
      summary: "What each origin takes, and what the exits can carry within that"
      parameters:
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/LimitPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /reports/entropy:
    get:
      operationId: reportEntropy
      summary: "How evenly each origin's successes spread over exits"
      parameters:
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/EntropyPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /reports/clusters:
    get:
      operationId: reportClusters
      summary: Blocked pairs by class
      parameters:
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/clusterBy"
        - $ref: "#/components/parameters/min"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/ClusterPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /reports/recovery:
    get:
      operationId: reportRecovery
      summary: "Blocked pairs that came back, the latest first"
      parameters:
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/exit"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/RecoveryReport"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /reports/wasted:
    get:
      operationId: reportWasted
      summary: Working pairs on exits that another origin blocks
      parameters:
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/WastedReport"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /reports/drop:
    get:
      operationId: reportDrop
      summary: Exits that fail everywhere
      parameters:
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/UselessPage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /reports/affinity:
    get:
      operationId: reportAffinity
      summary: Whether sessions are well kept
      parameters:
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Affinity"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /reports/usage:
    get:
      operationId: reportUsage
      summary: "Requests, bytes and cost, the most bytes first, or days in their order"
      parameters:
        - $ref: "#/components/parameters/usageBy"
        - {name: since, in: query, description: "The first day, in UTC.", schema: {type: string, format: date}}
        - {name: until, in: query, description: "The last day, in UTC.", schema: {type: string, format: date}}
        - {name: user, in: query, description: "A basic_auth user, or (none).", schema: {type: string}}
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/q"
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/offset"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/sort"
        - $ref: "#/components/parameters/format"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/UsagePage"}}
            text/csv: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /cache:
    get:
      operationId: getCache
      summary: "This node's cache, and what one would save on handlers without it"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Cache"}}
        default: {$ref: "#/components/responses/Error"}
    delete:
      operationId: purgeCache
      summary: "Purge one origin's entries from this node's cache, or with all=true every entry"
      parameters:
        - $ref: "#/components/parameters/origin"
        - {name: all, in: query, schema: {type: boolean}}
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {type: object, required: [purged], properties: {purged: {type: integer}}}}
        default: {$ref: "#/components/responses/Error"}
  /explain:
    get:
      operationId: explain
      summary: "Where a request would go and why, changing nothing"
      parameters:
        - $ref: "#/components/parameters/url"
        - $ref: "#/components/parameters/session"
        - $ref: "#/components/parameters/slot"
        - $ref: "#/components/parameters/user"
        - $ref: "#/components/parameters/pool"
        - $ref: "#/components/parameters/country"
      responses:
        "200":
          description: OK
          content:
            application/json: {schema: {$ref: "#/components/schemas/Explanation"}}
        default: {$ref: "#/components/responses/Error"}
  /events:
    get:
      operationId: streamEvents
      summary: Changes of state as server-sent events
      parameters:
        - $ref: "#/components/parameters/kind"
        - $ref: "#/components/parameters/level"
        - $ref: "#/components/parameters/origin"
        - $ref: "#/components/parameters/exit"
        - $ref: "#/components/parameters/session"
        - $ref: "#/components/parameters/replay"
      responses:
        "200":
          description: Each message has an id for Last-Event-ID, and an Event as JSON in its data.
          content:
            text/event-stream: {schema: {type: string}}
        default: {$ref: "#/components/responses/Error"}
  /openapi.yaml:
    get:
      operationId: getOpenAPI
      summary: This file
      responses:
        "200":
          description: OK
          content:
            application/yaml: {}
        default: {$ref: "#/components/responses/Error"}
components:
  requestBodies:
    ExitIDs:
      description: If one id is unknown, nothing changes.
      content:
        application/json: {schema: {type: object, required: [ids], properties: {ids: {type: array, items: {type: string}}}}}
  responses:
    Error:
      description: 400 for a bad parameter, 404 for something unknown, 409 for a control that cannot be carried out, 503 while it cannot be served.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
  parameters:
    id:
      name: id
      in: path
      required: true
      description: "An exit's id, an origin or a policy's name. HOST:PORT stands for the only exit there."
      schema: {type: string}
    name:
      name: name
      in: path
      required: true
      description: "A session's name."
      schema: {type: string}
    limit:
      name: limit
      in: query
      description: Rows on a page. CSV without a limit holds every row.
      schema: {type: integer, minimum: 1, maximum: 10000, default: 1000}
    offset:
      name: offset
      in: query
      description: Rows to skip.
      schema: {type: integer, minimum: 0, maximum: 100000, default: 0}
    after:
      name: after
      in: query
      description: The next of the page before.
      schema: {type: string}
    sort:
      name: sort
      in: query
      description: "A column of the CSV form, with - before it to descend."
      schema: {type: string}
    format:
      name: format
      in: query
      description: The form of the response.
      schema: {type: string, enum: [json, csv], default: json}
    q:
      name: q
      in: query
      description: "Part of a name, in any letter case. For exits, also of a class or the egress address."
      schema: {type: string}
    pool:
      name: pool
      in: query
      description: "A pool's name."
      schema: {type: string}
    country:
      name: country
      in: query
      description: An ISO 3166 code.
      schema: {type: string}
    origin:
      name: origin
      in: query
      description: An origin.
      schema: {type: string}
    exit:
      name: exit
      in: query
      description: "An exit's id, or HOST:PORT for the only exit there."
      schema: {type: string}
    user:
      name: user
      in: query
      description: A basic_auth user.
      schema: {type: string}
    session:
      name: session
      in: query
      description: "A session's name."
      schema: {type: string}
    slot:
      name: slot
      in: query
      description: "A slot's name."
      schema: {type: string}
    range:
      name: range
      in: query
      description: "A /24 or /48, an address in one, or (none)."
      schema: {type: string}
    asn:
      name: asn
      in: query
      description: "64500, AS64500 or (none)."
      schema: {type: string}
    gateway:
      name: gateway
      in: query
      description: "A gateway's id, or (none)."
      schema: {type: string}
    cohort:
      name: cohort
      in: query
      description: "A cohort's label, or (none)."
      schema: {type: string}
    exitState:
      name: state
      in: query
      explode: false
      description: States of an exit.
      schema: {type: array, items: {type: string, enum: [healthy, reachable, unchecked, resting, disabled]}}
    pairState:
      name: state
      in: query
      explode: false
      description: States of a pair or a class.
      schema: {type: array, items: {$ref: "#/components/schemas/PairState"}}
    diagnosis:
      name: diagnosis
      in: query
      explode: false
      description: Diagnoses.
      schema: {type: array, items: {$ref: "#/components/schemas/Diagnosis"}}
    demoted:
      name: demoted
      in: query
      description: "Only sessions that are, or are not, demoted."
      schema: {type: boolean}
    for:
      name: for
      in: query
      description: "A duration, up to 720h."
      schema: {type: string, default: 15m}
    by:
      name: by
      in: query
      description: What a row is.
      schema: {type: string, enum: [exit, range, asn, gateway, cohort], default: exit}
    clusterBy:
      name: by
      in: query
      explode: false
      description: Kinds of class. The default is range and asn.
      schema: {type: array, items: {$ref: "#/components/schemas/ClassKind"}}
    drop: {name: drop, in: query, description: Only the exits of reports/drop., schema: {type: boolean, enum: [true]}}
    all: {name: all, in: query, description: "Needed where there is no filter, and refused beside one.", schema: {type: boolean, enum: [true]}}
    usageBy:
      name: by
      in: query
      explode: false
      description: What to sum by. The default is all but cohort and day. Exits cannot be filtered. The rows of each grouping add up to the same total, with the help of (none), (no exit), (other) and (earlier).
      schema: {type: array, items: {type: string, enum: [pool, cohort, exit, origin, user, day]}}
    min:
      name: min
      in: query
      description: The fewest blocked pairs in a cluster.
      schema: {type: integer, minimum: 1, maximum: 1000000, default: 1}
    level:
      name: level
      in: query
      description: The least level.
      schema: {$ref: "#/components/schemas/Level"}
    rowState:
      name: state
      in: query
      explode: false
      description: Only rows that have a pair in one of these states, on any page of origins.
      schema: {type: array, items: {$ref: "#/components/schemas/PairState"}}
    rowSort:
      name: sort
      in: query
      description: "The order of rows, judged on the origins shown, or with a filter on states on all."
      schema: {type: string, enum: [worst, busiest, name], default: worst}
    rowLimit:
      name: limit
      in: query
      description: Rows on a page.
      schema: {type: integer, minimum: 1, maximum: 500, default: 100}
    origin_q:
      name: origin_q
      in: query
      description: Part of an origin.
      schema: {type: string}
    origin_state:
      name: origin_state
      in: query
      explode: false
      description: Only origins on which a row has a pair in one of these states.
      schema: {type: array, items: {$ref: "#/components/schemas/PairState"}}
    origin_sort:
      name: origin_sort
      in: query
      description: The order of origins.
      schema: {type: string, enum: [busiest, worst, name], default: busiest}
    origin_limit:
      name: origin_limit
      in: query
      description: Origins on a page.
      schema: {type: integer, minimum: 1, maximum: 200, default: 50}
    origin_offset:
      name: origin_offset
      in: query
      description: Origins to skip.
      schema: {type: integer, minimum: 0, maximum: 100000, default: 0}
    url:
      name: url
      in: query
      required: true
      description: The URL of the request. Without a scheme it is https.
      schema: {type: string}
    kind:
      name: kind
      in: query
      explode: false
      description: Kinds of event.
      schema: {type: array, items: {$ref: "#/components/schemas/EventKind"}}
    replay:
      name: replay
      in: query
      description: Begin with the last 100 events.
      schema: {type: boolean, default: true}
  schemas:
    PairState:
      type: string
      enum: [untried, proven, paced, doubtful, resting, burned]
    Diagnosis:
      type: string
      enum: [healthy, unknown, paused, exit_limited, quota, rate_limited, blocking, refusing, down, exhausted]
    Level:
      type: string
      enum: [info, warn, error]
    ClassKind:
      type: string
      enum: [range, asn, gateway, cohort]
    Action:
      type: string
      enum: [KEEP, RETRY_SAME, REPIN, DEMOTE]
    Verdict:
      type: string
      enum: [good, neutral, blocked, throttled, failed, exit_failed]
    FindingKind:
      type: string
      enum: [network_down, pool_down, exits_resting, budget, stale_source, skipped_lines, state, opaque_traffic, inferred_block, origin, limit, class_blocked, range_isolated, useless_exits, guard, unmet_rule, demoted_sessions, cache_off, cache_error]
    EventKind:
      type: string
      enum: [exit_rested, exit_returned, exit_rotated, pair_rested, pair_burned, pair_paced, pair_recovered, range_isolated, shape_learned, origin_paced, limit_learned, origin_down, origin_recovered, pool_exhausted, network_down, network_up, session_repinned, session_demoted, session_restored, budget_warning, budget_exhausted, opaque_traffic, manual]
    ExitState:
      type: string
      enum: [healthy, "reachable, untested", unchecked, resting, disabled]
    Error:
      type: object
      required: [error]
      properties:
        error: {type: string}
    Page:
      type: object
      required: [total, offset, limit]
      properties:
        total: {type: integer, description: "Rows that match, on all pages."}
        offset: {type: integer}
        limit: {type: integer}
        skipped: {type: integer, description: Rows up to the cursor after.}
        next: {type: string, description: "The value of after for the next page, if there is one."}
    Cache:
      type: object
      description: Counts are since the start of the process.
      required: [enabled, entries, size, max_size, hits, misses, potential_saving]
      properties:
        enabled: {type: boolean}
        entries: {type: integer}
        size: {type: integer, description: Bytes on disk}
        max_size: {type: integer}
        hits: {type: integer, description: Includes revalidated and collapsed}
        revalidated: {type: integer}
        collapsed: {type: integer}
        misses: {type: integer}
        evicted: {type: integer}
        purged: {type: integer}
        damaged: {type: integer}
        write_errors: {type: integer}
        error: {type: string, description: Why the last write failed}
        potential_saving:
          type: object
          properties:
            since: {type: string, format: date-time}
            requests: {type: integer}
            bytes: {type: integer}
            cost: {type: number}
    Deleted:
      type: object
      required: [deleted]
      properties:
        deleted: {type: integer}
    Counts:
      type: object
      required: [requests, delivered, unseen, attempts, blocked]
      properties:
        requests: {type: integer}
        delivered: {type: integer, description: "Requests that got a response that was no failure."}
        unseen: {type: integer, description: "Requests in tunnels, of whose responses nothing is known."}
        attempts: {type: integer}
        blocked: {type: integer, description: "Attempts that the origin refused, challenged or throttled."}
    Status:
      description: The counts run from the start of the process.
      type: object
      required: [pools, exits, origins, pairs, sessions, active, queued, nodes, network_down, opaque_only, counts, verdicts, actions, refusals, hedges, sources, state, notices]
      properties:
        pools: {type: array, items: {$ref: "#/components/schemas/Pool"}}
        exits: {type: integer}
        origins: {type: integer}
        pairs: {type: integer}
        sessions: {type: integer}
        active: {type: integer}
        queued: {type: integer}
        nodes: {type: integer}
        network_down: {type: boolean}
        opaque_only: {type: boolean, description: "All traffic is tunnels, with no feedback."}
        counts: {$ref: "#/components/schemas/Counts"}
        verdicts: {type: object, additionalProperties: {type: integer}}
        actions: {type: object, additionalProperties: {type: integer}}
        refusals: {type: object, additionalProperties: {type: integer}}
        hedges: {type: integer}
        started: {type: string, format: date-time, description: When the counts began.}
        handlers: {type: array, items: {$ref: "#/components/schemas/Handler"}}
        sources: {type: array, items: {$ref: "#/components/schemas/Source"}}
        state: {$ref: "#/components/schemas/Store"}
        notices: {type: array, items: {$ref: "#/components/schemas/Finding"}}
    Handler:
      description: What a client needs in order to use one of the proxy's handlers.
      type: object
      required: [ports, needs_login, needs_session]
      properties:
        ports: {type: array, items: {type: integer}}
        needs_login: {type: boolean}
        needs_session: {type: boolean}
    Pool:
      type: object
      required: [name, exits, states]
      properties:
        name: {type: string}
        fallback: {type: string}
        exits: {type: integer}
        states: {type: object, additionalProperties: {type: integer}, description: Exits by state.}
        price_per_gb: {type: number}
        currency: {type: string, description: The symbol that the prices were written with.}
        budget: {$ref: "#/components/schemas/Budget"}
        budgets: {type: array, items: {$ref: "#/components/schemas/Budget"}, description: All apply. budget is the one nearest to its limit.}
    Budget:
      type: object
      required: [bytes, used, period, renews]
      properties:
        bytes: {type: integer}
        used: {type: integer}
        period: {type: string}
        renews: {type: string, format: date-time}
    User:
      type: object
      required: [name, handler, pools, refused]
      properties:
        name: {type: string}
        handler: {type: string}
        pools: {type: array, items: {type: string}, description: The first is the default.}
        rate: {type: number, description: Requests a second.}
        budget: {$ref: "#/components/schemas/Budget"}
        budgets: {type: array, items: {$ref: "#/components/schemas/Budget"}, description: All apply. budget is the one nearest to its limit.}
        refused: {type: integer, description: "Requests past the rate or budget, on this node since it started."}
    Source:
      type: object
      required: [pool, source, exits, skipped]
      properties:
        pool: {type: string}
        source: {type: string}
        exits: {type: integer}
        skipped: {type: integer, description: Lines that could not be read.}
        problems: {type: array, items: {$ref: "#/components/schemas/Problem"}, description: The first of them.}
        failing_since: {type: string, format: date-time}
        loaded: {type: string, format: date-time, description: When the list in use was read.}
        error: {type: string, description: Why the last read failed.}
    Store:
      type: object
      required: [kind, environment, ok, nodes]
      properties:
        kind: {type: string}
        place: {type: string}
        environment: {type: string}
        ok: {type: boolean}
        problem: {type: string, description: Why state is not being saved.}
        problem_since: {type: string, format: date-time}
        last_save: {type: string, format: date-time}
        nodes: {type: integer}
        set_aside: {type: string, description: The new name of a damaged file.}
    Problem:
      type: object
      required: [line, reason]
      properties:
        page: {type: integer}
        line: {type: integer}
        reason: {type: string}
    Policy:
      type: object
      required: [name, built_in, used_by, settings]
      properties:
        name: {type: string}
        aliases: {type: array, items: {type: string}}
        built_in: {type: boolean}
        used_by: {type: array, items: {type: string}}
        settings: {type: object, additionalProperties: true, description: "Every field, as JSON config writes it."}
    Exit:
      type: object
      required: [id, scheme, pools, state, active, pins, good, bad]
      properties:
        id: {type: string}
        scheme: {type: string}
        pools: {type: array, items: {type: string}}
        state: {$ref: "#/components/schemas/ExitState"}
        reason: {type: string}
        until: {type: string, format: date-time, description: When its cooldown ends.}
        egress: {type: string}
        country: {type: string}
        asn: {type: integer}
        range: {type: string}
        gateway: {type: string}
        cohort: {type: string}
        active: {type: integer}
        pins: {type: integer}
        good: {type: integer}
        bad: {type: integer}
        checked: {type: string, format: date-time}
        expires: {type: string, format: date-time, description: When the provider ends this identity.}
        fault: {type: string, description: "Its last failure of its own, unless it has worked since."}
        drop_reason: {type: string, description: Why it fails everywhere. Only the filter drop sets it.}
    Effect:
      description: What a control did.
      type: object
      required: [changed, effect]
      properties:
        changed: {type: boolean}
        effect: {type: string, description: "What changed, or why nothing did, in words."}
    ControlledExit:
      allOf:
        - $ref: "#/components/schemas/Exit"
        - $ref: "#/components/schemas/Effect"
    ControlledExits:
      allOf:
        - $ref: "#/components/schemas/Effect"
        - {type: object, required: [exits], properties: {exits: {type: array, items: {type: string}, description: Those that changed.}}}
    ControlledOrigin:
      allOf:
        - $ref: "#/components/schemas/Origin"
        - $ref: "#/components/schemas/Effect"
    ControlledSession:
      allOf:
        - $ref: "#/components/schemas/Session"
        - $ref: "#/components/schemas/Effect"
    ControlledPair:
      allOf:
        - $ref: "#/components/schemas/Effect"
        - {type: object, required: [state], properties: {state: {$ref: "#/components/schemas/PairState"}}}
    Probe:
      type: object
      required: [passed, exit]
      properties:
        passed: {type: boolean}
        detail: {type: string}
        exit: {$ref: "#/components/schemas/Exit"}
    Origin:
      description: "Only a single origin has minutes, hours, limit and failures. Periods without traffic are left out."
      type: object
      required: [origin, diagnosis, pairs, proven, blocked, queued, last_hour, two_days]
      properties:
        origin: {type: string}
        diagnosis: {$ref: "#/components/schemas/Diagnosis"}
        since: {type: string, format: date-time}
        reason: {type: string}
        until: {type: string, format: date-time}
        rate: {type: number, description: "The cap in force, in requests a second."}
        unmet:
          description: A block_unless rule that the latest responses have all failed.
          type: object
          required: [rule, answers]
          properties:
            rule: {type: string}
            answers: {type: integer}
        latency_ms: {type: number}
        pairs: {type: integer}
        proven: {type: integer}
        blocked: {type: integer, description: Pairs whose last evidence was bad.}
        queued: {type: integer}
        last_hour: {$ref: "#/components/schemas/Counts"}
        two_days: {$ref: "#/components/schemas/Counts"}
        last_hour_delivered_share: {type: number, description: "Of requests. The heat map leaves the four shares out."}
        last_hour_blocked_share: {type: number, description: Of attempts.}
        two_days_delivered_share: {type: number}
        two_days_blocked_share: {type: number}
        last_used: {type: string, format: date-time}
        minutes: {type: array, items: {$ref: "#/components/schemas/Bucket"}}
        hours: {type: array, items: {$ref: "#/components/schemas/Bucket"}}
        limit: {$ref: "#/components/schemas/Limit"}
        failures: {type: array, items: {$ref: "#/components/schemas/Failure"}}
        shapes: {type: array, items: {$ref: "#/components/schemas/Shape"}}
    Shape:
      description: What a block looks like that nobody declared, with the evidence for it.
      type: object
      required: [id, size, proof, run, compared, alike, blocks, learned, last_seen]
      properties:
        id: {type: string}
        status: {type: integer, description: Absent inside TLS.}
        size: {type: integer, description: "Bytes of the body as sent; inside TLS, of head and body."}
        type: {type: string}
        title: {type: string}
        redirect: {type: string, description: The target without its query.}
        tickets: {type: integer, description: Bytes of size that may be TLS session tickets.}
        proof: {type: string, enum: [retry, comparison]}
        run: {type: integer, description: Responses in a row that the first exit had with this shape.}
        compared: {type: integer, description: Responses of working exits that it was compared with.}
        alike: {type: integer, description: "Of those, the ones of this shape."}
        ordinary: {type: boolean, description: "Working exits get it too, so it counts only in a run."}
        blocks: {type: integer, description: Responses that were taken for a block by it.}
        learned: {type: string, format: date-time}
        last_seen: {type: string, format: date-time}
    Bucket:
      allOf:
        - $ref: "#/components/schemas/Counts"
        - type: object
          required: [start]
          properties:
            start: {type: string, format: date-time}
    Failure:
      type: object
      required: [time, exit, rule]
      properties:
        time: {type: string, format: date-time}
        exit: {type: string}
        status: {type: integer}
        rule: {type: string}
    SessionKey:
      type: object
      required: [name]
      properties:
        user: {type: string}
        name: {type: string}
    Session:
      allOf:
        - $ref: "#/components/schemas/SessionKey"
        - type: object
          required: [exit, pins, demoted, soft_blocks, requests, repins, created, last_used, decisions]
          properties:
            exit: {type: string}
            pins: {type: array, items: {$ref: "#/components/schemas/Pin"}}
            home: {type: string}
            demoted: {type: boolean}
            soft_blocks: {type: integer}
            requests: {type: integer}
            repins: {type: integer}
            created: {type: string, format: date-time}
            last_used: {type: string, format: date-time}
            decisions: {type: array, items: {$ref: "#/components/schemas/Decision"}, description: "The most recent, oldest first. Moves outlast the others."}
    Pin:
      type: object
      required: [exit, pool, since]
      properties:
        origin: {type: string, description: Set under sticky_by_host.}
        exit: {type: string}
        pool: {type: string}
        country: {type: string}
        since: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        held_until: {type: string, format: date-time}
    Decision:
      type: object
      required: [time, action, reason, exit]
      properties:
        time: {type: string, format: date-time}
        action: {$ref: "#/components/schemas/Action"}
        reason: {type: string}
        exit: {type: string}
        origin: {type: string}
        from: {type: string, description: The exit that a REPIN left.}
        to: {type: string, description: "The exit that it led to, once there is one."}
    Feedback:
      description: "Give one of attempt, slot and session, and either status or blocked."
      type: object
      properties:
        attempt: {type: string}
        slot: {type: string}
        session: {type: string}
        url: {type: string}
        status: {type: integer}
        blocked: {type: boolean}
        retry_after: {oneOf: [{type: number}, {type: string}], description: "Seconds, a duration or an HTTP date."}
        headers: {type: object, additionalProperties: {oneOf: [{type: string}, {type: array, items: {type: string}}]}, description: "The response's headers, of which those on rate limits, Retry-After and Date are read."}
    Receipt:
      type: object
      required: [exit, origin, verdict, action, state]
      properties:
        exit: {type: string}
        origin: {type: string}
        verdict: {$ref: "#/components/schemas/Verdict"}
        action: {$ref: "#/components/schemas/Action"}
        state: {$ref: "#/components/schemas/PairState"}
    Request:
      type: object
      required: [number, time, method, url, origin, status, result, failed, duration_ms, attempts]
      properties:
        number: {type: integer, format: int64, description: It rises with each record.}
        time: {type: string, format: date-time, description: When the request arrived.}
        id: {type: string, description: The Exitvane-Attempt-Id that the client was given.}
        method: {type: string, description: "CONNECT for a tunnel, and REPORT for a failure that a client reported."}
        url: {type: string, description: "With * for each value of its query, and cut at 1,024 bytes. HOST:PORT for a tunnel."}
        origin: {type: string}
        user: {type: string}
        session: {type: string}
        action: {$ref: "#/components/schemas/Action"}
        status: {type: integer, description: "What the client got, or 0 for a report without one."}
        result: {type: string, description: The same in words.}
        failed: {type: boolean, description: False where a later attempt delivered it.}
        probe: {type: boolean, description: "Set for a block probe, which exitvane sent by itself."}
        duration_ms: {type: number}
        attempts: {type: array, items: {$ref: "#/components/schemas/Attempt"}}
    Attempt:
      type: object
      required: [exit, why, result, duration_ms]
      properties:
        exit: {type: string}
        why: {type: string, description: Why this exit was chosen.}
        result: {type: string}
        duration_ms: {type: number}
        blamed: {type: string, description: "Who is charged with a failure, such as exit, pair, origin, request, nobody or not yet known."}
        because: {type: string, description: The rule that says so.}
    RequestPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Request"}}}}
    Cell:
      type: object
      required: [exit, origin, score, trials, state, tunnel_only, good, streak]
      properties:
        exit: {type: string}
        origin: {type: string}
        score: {type: number}
        trials: {type: integer}
        state: {$ref: "#/components/schemas/PairState"}
        tunnel_only: {type: boolean, description: The pair's only successes are opaque tunnels.}
        good: {type: integer}
        streak: {type: integer, description: Failures since the last success.}
        reason: {type: string}
        until: {type: string, format: date-time}
        last_good: {type: string, format: date-time}
        last_bad: {type: string, format: date-time}
        latency_ms: {type: number}
        rate: {type: number, description: "The learned cap, in requests a second."}
    StateCounts:
      description: Pairs by state. A state with none is left out.
      type: object
      properties:
        untried: {type: integer}
        proven: {type: integer}
        paced: {type: integer}
        doubtful: {type: integer}
        resting: {type: integer}
        burned: {type: integer}
    Summary:
      description: Pairs taken together. Their state is the commonest one.
      type: object
      required: [score, trials, state, tunnel_only, pairs, states]
      properties:
        score: {type: number, description: "The mean over pairs with trials, or a gateway's stored score."}
        trials: {type: integer}
        state: {$ref: "#/components/schemas/PairState"}
        tunnel_only: {type: boolean}
        pairs: {type: integer}
        states: {$ref: "#/components/schemas/StateCounts"}
        tried: {type: integer, description: "Pairs with evidence, so not those that only share their range's isolation."}
        blocked: {type: integer, description: Those of tried whose last evidence was a failure.}
    ClassCell:
      allOf:
        - $ref: "#/components/schemas/Summary"
        - type: object
          required: [by, class, origin]
          properties:
            by: {$ref: "#/components/schemas/ClassKind"}
            class: {type: string, description: "Its name, or (none)."}
            origin: {type: string}
            isolated_until: {type: string, format: date-time}
    MatrixRow:
      oneOf:
        - $ref: "#/components/schemas/Cell"
        - $ref: "#/components/schemas/ClassCell"
    Heatmap:
      allOf:
        - $ref: "#/components/schemas/Page"
        - type: object
          required: [by, origins, items]
          properties:
            by: {type: string}
            origins: {$ref: "#/components/schemas/OriginPage"}
            items: {type: array, items: {$ref: "#/components/schemas/HeatRow"}}
    HeatRow:
      type: object
      required: [name, exits, out, states, cells]
      properties:
        name: {type: string, description: An exit or a class.}
        exits: {type: integer}
        out: {type: integer, description: Its exits that are in a cooldown or disabled.}
        exit_state: {$ref: "#/components/schemas/ExitState"}
        egress: {type: string}
        states: {$ref: "#/components/schemas/StateCounts"}
        cells: {type: array, items: {nullable: true, allOf: [{$ref: "#/components/schemas/Summary"}]}, description: "One for each of origins.items, null where nothing is known."}
    Finding:
      type: object
      required: [kind, level, importance, text]
      properties:
        kind: {$ref: "#/components/schemas/FindingKind"}
        level: {$ref: "#/components/schemas/Level"}
        importance: {type: number}
        text: {type: string}
        advice: {type: string}
        pool: {type: string}
        origin: {type: string}
        diagnosis: {$ref: "#/components/schemas/Diagnosis"}
        by: {$ref: "#/components/schemas/ClassKind"}
        guard: {type: string, description: The name that response headers give a CDN or bot filter that bans the same exits on many sites.}
        shape: {type: string, description: The id of an inferred block.}
        class: {type: string}
        exits: {type: array, items: {type: string}, description: Up to 50.}
        sessions: {type: array, items: {$ref: "#/components/schemas/SessionKey"}, description: Up to 50.}
    Limit:
      type: object
      required: [origin, text, quotas, settled, exits, allowances, banned, asked_per_hour, pressed]
      properties:
        origin: {type: string}
        text: {type: string, description: The limit and the forecast in words.}
        source: {type: string, enum: [set, announced, learned], description: Absent if no quota is known.}
        scope: {type: string, enum: [address, range, account], description: What the site counts by.}
        count: {type: integer, description: Of the quota with the longest window.}
        window_seconds: {type: number, description: Absent while it is being looked for.}
        quotas: {type: array, items: {type: object, properties: {count: {type: integer}, window_seconds: {type: number}}}}
        settled: {type: boolean, description: False while a window or a faster pace is being tested.}
        concurrent: {type: integer, description: Requests that an address may have open.}
        ban_above_seconds: {type: number, description: Bans last longer than this.}
        ban_seconds: {type: number, description: Bans last no longer than this. Absent until one has ended.}
        exits: {type: integer, description: "Those that can serve the origin, including those banned for volume."}
        allowances: {type: integer, description: Their addresses or ranges.}
        banned: {type: integer, description: Allowances that are banned for volume.}
        pages_per_hour: {type: number, description: Absent if it is not known.}
        asked_per_hour: {type: number, description: Over the last five minutes.}
        exits_to_add: {type: integer, description: "How many more exits would meet the demand."}
        pressed: {type: boolean, description: Requests have had to wait for the quota in the last minute.}
        lead: {type: string}
    Entropy:
      type: object
      required: [origin, successes, exits, pairs, entropy_bits, evenness, effective_exits, top_share]
      properties:
        origin: {type: string}
        successes: {type: integer}
        exits: {type: integer, description: Exits with a success.}
        pairs: {type: integer}
        entropy_bits: {type: number}
        evenness: {type: number, description: From 0 to 1.}
        effective_exits: {type: number}
        top_exit: {type: string}
        top_share: {type: number}
    Cluster:
      type: object
      required: [by, class, origin, exits, tried, blocked, burned, share, share_elsewhere]
      properties:
        by: {$ref: "#/components/schemas/ClassKind"}
        class: {type: string}
        origin: {type: string}
        exits: {type: integer, description: The size of the class.}
        tried: {type: integer}
        blocked: {type: integer, description: Pairs whose last evidence was a failure.}
        burned: {type: integer}
        share: {type: number, description: Blocked over tried.}
        share_elsewhere: {type: number, description: The same for exits outside the class.}
        isolated_until: {type: string, format: date-time}
    Recovery:
      type: object
      required: [exit, origin, blocked, recovered, after_seconds]
      properties:
        exit: {type: string}
        origin: {type: string}
        blocked: {type: string, format: date-time}
        recovered: {type: string, format: date-time}
        after_seconds: {type: number}
    RecoveryReport:
      allOf:
        - $ref: "#/components/schemas/Page"
        - type: object
          required: [items, median_seconds, longest_seconds]
          properties:
            items: {type: array, items: {$ref: "#/components/schemas/Recovery"}}
            median_seconds: {type: number}
            longest_seconds: {type: number}
    Wasted:
      type: object
      required: [exit, origin, score, trials, blocked_on, blocked_by]
      properties:
        exit: {type: string}
        origin: {type: string}
        score: {type: number}
        trials: {type: integer}
        blocked_on: {type: integer, description: How many origins block the exit.}
        blocked_by: {type: string, description: One of them.}
    Useless:
      type: object
      required: [exit, pools, reason]
      properties:
        exit: {type: string}
        pools: {type: array, items: {type: string}}
        reason: {type: string}
        disabled: {type: boolean}
    WastedReport:
      allOf:
        - $ref: "#/components/schemas/Page"
        - type: object
          required: [items, proven, share, drop, drop_total]
          properties:
            items: {type: array, items: {$ref: "#/components/schemas/Wasted"}}
            proven: {type: integer, description: All working pairs.}
            share: {type: number, description: Total over proven.}
            drop: {type: array, items: {$ref: "#/components/schemas/Useless"}, description: Up to limit.}
            drop_total: {type: integer}
    Affinity:
      type: object
      required: [sessions, repins, soft_blocks, healthy_pairing_lifetime_seconds, exits_per_session_per_day, soft_block_repin_share, failure_rate_before_repin, failure_rate_after_repin]
      properties:
        sessions: {type: integer}
        repins: {type: integer}
        soft_blocks: {type: integer}
        healthy_pairing_lifetime_seconds: {type: number}
        exits_per_session_per_day: {type: number}
        soft_block_repin_share: {type: number}
        failure_rate_before_repin: {type: number}
        failure_rate_after_repin: {type: number}
    Usage:
      type: object
      required: [by, name, requests, delivered, blocked, bytes_sent, bytes_received, bytes, cost, blocked_cost, cost_per_thousand_delivered]
      properties:
        by: {type: string}
        name: {type: string}
        requests: {type: integer, description: "Attempts, as each is paid for."}
        delivered: {type: integer}
        unseen: {type: integer}
        blocked: {type: integer}
        bytes_sent: {type: integer}
        bytes_received: {type: integer}
        bytes: {type: integer}
        cost: {type: number}
        blocked_cost: {type: number}
        cost_per_thousand_delivered: {type: number, description: "For each thousand that were delivered or unseen."}
        probes: {type: integer, description: The block probes among requests.}
        cache_hits: {type: integer}
        assets_denied: {type: integer}
        bytes_saved: {type: integer}
        cost_saved: {type: number}
        since: {type: string, description: "This and the next three repeat the filter."}
        until: {type: string}
        user: {type: string}
        pool: {type: string}
    Explanation:
      type: object
      required: [origin, diagnosis, pool, reason, steps, candidates]
      properties:
        origin: {type: string}
        diagnosis: {$ref: "#/components/schemas/Diagnosis"}
        pool: {type: string}
        exit: {type: string, description: Absent if the request would wait or be refused.}
        session: {type: string}
        reason: {type: string}
        odds: {type: number, description: The estimated chance that the attempt works.}
        basis: {type: string, description: Where the odds come from.}
        steps: {type: array, items: {type: string}}
        candidates: {type: array, items: {$ref: "#/components/schemas/Cell"}}
    Event:
      type: object
      required: [time, kind, level, reason]
      properties:
        time: {type: string, format: date-time}
        kind: {$ref: "#/components/schemas/EventKind"}
        level: {$ref: "#/components/schemas/Level"}
        reason: {type: string}
        pool: {type: string}
        exit: {type: string}
        origin: {type: string}
        user: {type: string}
        session: {type: string}
        until: {type: string, format: date-time}
    OriginPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Origin"}}}}
    SourcePage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Source"}}}}
    PolicyPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Policy"}}}}
    UserPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/User"}}}}
    ExitPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Exit"}}}}
    SessionPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Session"}}}}
    MatrixRowPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/MatrixRow"}}}}
    FindingPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Finding"}}}}
    LimitPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Limit"}}}}
    EntropyPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Entropy"}}}}
    ClusterPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Cluster"}}}}
    UselessPage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Useless"}}}}
    UsagePage:
      allOf:
        - $ref: "#/components/schemas/Page"
        - {type: object, required: [items], properties: {items: {type: array, items: {$ref: "#/components/schemas/Usage"}}, sum: {$ref: "#/components/schemas/Usage"}}}
