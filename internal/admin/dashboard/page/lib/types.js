// The responses of the admin routes, as far as the page reads them. openapi.yaml is the reference.

/**
 * @typedef {"untried" | "proven" | "paced" | "doubtful" | "resting" | "burned"} PairState
 * @typedef {"healthy" | "reachable, untested" | "unchecked" | "resting" | "disabled"} ExitState
 * @typedef {"healthy" | "unknown" | "paused" | "exit_limited" | "quota" | "rate_limited" | "blocking" | "refusing"
 *   | "down" | "exhausted"} Diagnosis
 * @typedef {"info" | "warn" | "error"} Level
 * @typedef {"KEEP" | "RETRY_SAME" | "REPIN" | "DEMOTE"} Action
 * @typedef {Partial<Record<PairState, number>>} StateCounts
 * @typedef {{requests: number, delivered: number, unseen: number, attempts: number, blocked: number}} Counts
 * @typedef {Counts & {start: string}} Bucket
 * @typedef {{time: string, exit: string, status?: number, rule: string}} Failure
 * @typedef {{id: string, status?: number, size: number, title?: string, redirect?: string,
 *   proof: "retry" | "comparison", run: number, compared: number, alike: number, ordinary?: boolean, blocks: number,
 *   learned: string, last_seen: string}} Shape
 * @typedef {{user?: string, name: string}} SessionKey
 */

/**
 * @template T
 * @typedef {{items: T[], total: number, offset: number, limit: number, skipped?: number, next?: string}} Page
 */

/**
 * @typedef {{pools: Pool[], exits: number, origins: number, pairs: number, sessions: number, active: number,
 *   queued: number, nodes: number, counts: Counts, actions: Partial<Record<Action, number>>, sources: Source[],
 *   state: {environment: string}, started: string, handlers: Handler[]}} Status
 * @typedef {{ports: number[], needs_login: boolean, needs_session: boolean}} Handler
 * @typedef {{name: string, fallback?: string, exits: number, states: Partial<Record<ExitState, number>>,
 *   price_per_gb?: number, currency?: string, budgets?: Budget[]}} Pool
 * @typedef {{bytes: number, used: number, period: string, renews: string}} Budget
 * @typedef {{name: string, handler: string, pools: string[], rate?: number, budgets?: Budget[],
 *   refused: number}} User
 * @typedef {{pool: string, source: string, exits: number, skipped: number, loaded?: string, error?: string,
 *   problems?: {line: number, reason: string}[]}} Source
 * @typedef {{id: string, scheme: string, pools: string[], state: ExitState, reason?: string, until?: string,
 *   egress?: string, country?: string, asn?: number, range?: string, gateway?: string, cohort?: string,
 *   active: number, pins: number, good: number, bad: number, checked?: string, expires?: string, fault?: string,
 *   drop_reason?: string}} Exit
 * @typedef {{origin: string, diagnosis: Diagnosis, since?: string, reason?: string, until?: string, rate?: number,
 *   latency_ms?: number, pairs: number, proven: number, blocked: number, queued: number, last_hour: Counts,
 *   two_days: Counts, last_used?: string, minutes?: Bucket[], hours?: Bucket[], failures?: Failure[],
 *   shapes?: Shape[], limit?: Limit}} Origin
 * @typedef {{text: string, allowances: number, banned: number, lead?: string, source?: string,
 *   asked_per_hour?: number, pages_per_hour?: number, exits_to_add?: number}} Limit
 * @typedef {{exit: string, origin: string, score: number, trials: number, state: PairState, tunnel_only: boolean,
 *   good: number, streak: number, reason?: string, until?: string, last_good?: string, last_bad?: string,
 *   latency_ms?: number, rate?: number}} Cell
 * @typedef {{score: number, trials: number, state: PairState, tunnel_only: boolean, pairs: number,
 *   states: StateCounts, tried: number, blocked: number, isolated_until?: string}} Summary
 * @typedef {{name: string, exits: number, out: number, exit_state?: ExitState, egress?: string,
 *   cells: (Summary | null)[]}} HeatRow
 * @typedef {Page<HeatRow> & {by: string, origins: Page<Origin>}} Heatmap
 * @typedef {{origin?: string, exit: string, pool: string, country?: string, since: string, expires?: string,
 *   held_until?: string}} Pin
 * @typedef {{time: string, action: Action, reason: string, exit: string, origin?: string, to?: string}} Decision
 * @typedef {SessionKey & {exit: string, pins: Pin[], home?: string, demoted: boolean, soft_blocks: number,
 *   requests: number, repins: number, created: string, last_used: string, decisions: Decision[]}} Session
 * @typedef {{kind: string, level: Level, text: string, advice?: string, pool?: string, origin?: string, by?: string,
 *   class?: string, guard?: string, shape?: string, exits?: string[], sessions?: SessionKey[]}} Finding
 * @typedef {{name: string, requests: number, delivered: number, unseen: number, blocked: number, bytes: number,
 *   cost: number, blocked_cost: number, cost_per_thousand_delivered: number, probes: number, cache_hits: number,
 *   assets_denied: number, bytes_saved: number, cost_saved: number}} Usage
 * @typedef {{enabled: boolean, entries: number, size: number, max_size: number, hits: number, misses: number,
 *   evicted: number, purged: number, damaged: number, write_errors: number, error?: string}} Cache
 * @typedef {{exit: string, reason: string, disabled: boolean}} FailingExit
 * @typedef {{repins: number, soft_blocks: number, healthy_pairing_lifetime_seconds: number,
 *   exits_per_session_per_day: number, soft_block_repin_share: number, failure_rate_before_repin: number,
 *   failure_rate_after_repin: number}} Affinity
 * @typedef {{exit: string, why: string, result: string, duration_ms: number, blamed?: string,
 *   because?: string}} Attempt
 * @typedef {{number: number, time: string, id?: string, method: string, url: string, origin: string, user?: string,
 *   session?: string, action?: Action, status: number, result: string, failed: boolean, duration_ms: number,
 *   attempts: Attempt[], probe?: boolean}} RequestRecord
 * @typedef {{time: string, kind: string, level: Level, reason: string, pool?: string, exit?: string, origin?: string,
 *   user?: string, session?: string, until?: string}} ServerEvent
 */

/**
 * What each route returns. A "{id}" is filled from the parameter `id`.
 * @typedef {{
 *   "status": Status,
 *   "heatmap": Heatmap,
 *   "matrix": Page<Cell>,
 *   "matrix by class": Page<Summary>,
 *   "exits": Page<Exit>,
 *   "exits/{id}": Exit,
 *   "origins": Page<Origin>,
 *   "origins/{id}": Origin,
 *   "sessions": Page<Session>,
 *   "sessions/{id}": Session,
 *   "requests": Page<RequestRecord>,
 *   "requests/{id}": RequestRecord,
 *   "reports/findings": Page<Finding>,
 *   "reports/usage": Page<Usage> & {sum: Usage},
 *   "cache": Cache,
 *   "users": Page<User>,
 *   "reports/affinity": Affinity,
 *   "reports/drop": Page<FailingExit>,
 * }} Responses
 */

export {};
