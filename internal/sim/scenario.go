// Package sim is a synthetic world of exits and sites, and the metrics by which
// a proxy is judged in it. It does no I/O but to read a scenario, and time is
// passed in. Package faketime runs it against the engine,
// integration/arena against any proxy on real sockets, and the demo serves its sites.
package sim

import "math"

// Scenario describes a world, the traffic sent into it and the expected metrics.
// Times are seconds from the first request; shares run from 0 to 1.
type Scenario struct {
	Name    string `json:"-"`
	About   string
	Seconds float64
	Rate    float64 // requests a second, sent whether or not earlier ones have ended
	HTTPS   bool
	Exits   ExitConfig
	Origins []OriginConfig

	// Until SpeedsUpAt, open-loop traffic is sent at EarlyRate.
	SpeedsUpAt, EarlyRate float64

	// Accounts, when set, replaces the open-loop traffic by this many named
	// sessions that share Rate, each sending one request at a time.
	Accounts int
	Flagged  int // accounts that every origin refuses on every exit

	// Workers, when set, replaces the steady rate by this many clients, each of
	// which sends one request at a time. They share Rate, or with none ask for
	// their next page as soon as they have a response.
	Workers int
	// Slots gives each worker a slot of its own.
	Slots bool
	// KeepAlive lets clients reuse their connections, as crawlers do.
	KeepAlive bool
	// Feedback has clients report what comes through their tunnels, and open a new one after a block.
	Feedback FeedbackMode
	// Posts is the share of requests that must not be sent twice.
	Posts float64
	// ClientTimeout is how long a client waits for a page: DefaultClientTimeout if 0. Clients never retry.
	ClientTimeout float64
	// Warmup leaves the requests of the first seconds out of the metrics that say so.
	Warmup float64

	Policy  []string // lines for the policy block of the Caddyfile
	Handler []string // lines for the handler block

	AtLeast, AtMost Metrics
}

// FeedbackMode says on which responses clients give feedback. The zero value is none.
type FeedbackMode string

// The kinds of feedback.
const (
	ReportAll      FeedbackMode = "all"
	ReportRefusals FeedbackMode = "refusals"
)

// DefaultClientTimeout is in seconds.
const DefaultClientTimeout = 10

// Interval is the half-open time range [start, end).
type Interval [2]float64

// Contains reports whether a time lies in the interval.
func (s Interval) Contains(now float64) bool { return now >= s[0] && now < s[1] }

// Recurs is Contains for an interval that repeats with a period, or only once if that is 0.
func (s Interval) Recurs(period, now float64) bool {
	if period > 0 && now > s[0] {
		now = s[0] + math.Mod(now-s[0], period)
	}
	return s.Contains(now)
}

// ExitConfig describes the upstream proxies.
type ExitConfig struct {
	Count     int
	PerSubnet int  // exits in each /24; 0 gives each its own
	OneHost   bool // all exits are ports of one address, as on a provider's gateway

	LatencyMS int // added to each response
	ConnectMS int // to set a tunnel up
	// Spread multiplies both by a factor for each exit, from 1 to this, log-uniformly.
	Spread float64

	Dead    float64 // refuse connections
	Stalled float64 // accept and never respond
	BadAuth float64 // respond with 407

	Slow   float64 // add up to SlowMS to each response
	SlowMS int
	Flaky  float64 // drop a third of their requests

	// Unreachable is a interval in which our own network is gone.
	Unreachable Interval

	// Paid exits come on top of Count, as the fallback pool. No site bans them.
	Paid int

	// Gateway and PaidGateway put a pool's exits behind a gateway, in place of a list.
	Gateway, PaidGateway Gateway
	Identities           int     // that the proxy is told to keep; 0 leaves its default
	Lifetime             float64 // after which a sticky id gets another address; 0: never
}

// Gateway is the way in which a provider's gateway chooses the exit.
type Gateway string

// The gateways. The zero value is a plain list.
const (
	Listed   Gateway = ""
	Sticky   Gateway = "sticky"   // by an id in the user's name
	Ports    Gateway = "ports"    // by the port
	Rotating Gateway = "rotating" // at random, for each connection
)

// OriginConfig describes one site and how it treats the exits.
type OriginConfig struct {
	Host  string
	Share float64 // weight in the traffic
	URLs  int     // how many it has; 0: none is asked for twice

	// Copies makes this many sites of the config, with unrelated names and no HTTPS. With SharedWAF
	// they ban the same exits and, unless Unmarked, send Host as their Server, as the customers of one CDN do.
	Copies    int
	SharedWAF bool `json:"OneGuard"`
	Unmarked  bool

	Banned        float64 // share of exits, drawn one by one
	BannedSubnets float64 // share of whole /24s
	BanFrom       float64
	BanUntil      float64 // 0: permanently
	Churn         float64 // the site lifts its bans and draws new ones this often
	FixedBans     []FixedBan
	RandomBans    *RandomBans
	BanAs         BlockStyle
	BanRetryAfter int // seconds that a block sends as its Retry-After
	// SearchShare is the share of requests that go to /search/. If set, bans hold only there.
	SearchShare float64 `json:"Guarded"`
	// Suspicion gives each exit its own probability of a block, between these two.
	Suspicion [2]float64
	Quota     *Quota
	Parallel  int // requests that one exit may have open, then 503

	PageBytes  [2]int  // a page's size lies between these, by its path
	BlockBytes int     // size of a block, give or take a few bytes
	Missing    float64 // share of requests for pages that are 404 to everyone
	Moved      float64 // share of requests that everyone is redirected from

	LatencyMS int // the site's own time for a response
	// Spread multiplies that by a factor for each request, from 1 to this, log-uniformly.
	Spread  float64
	Heavy   float64 // share of pages that take HeavyMS longer, on every exit
	HeavyMS int

	Noise        float64  // probability of a spurious 503, or for accounts of a isolated 403
	Forbidden    float64  // share of requests for pages that are 403 to everyone
	Outage       Interval // 503 to everyone
	OutagePeriod float64  // the outage repeats this often; 0: never
	PerExit      float64  // requests a second allowed from one exit, then 429
	Overall      float64  // requests a second allowed in all, then 429

	// ForgetAt is when the operator clears what the proxy knows of the site. Fake time only.
	ForgetAt float64
}

// BlockStyle is how a site refuses an exit: one of the constants, or a status. The zero value is 403.
type BlockStyle string

// The blocks that are no plain status. A decoy and a redirect bear no vendor's mark.
const (
	Challenge BlockStyle = "challenge"
	Reset     BlockStyle = "reset"
	Decoy     BlockStyle = "decoy"
	Redirect  BlockStyle = "redirect"
)

// FixedBan bans the exits with IDs from First to Last.
type FixedBan struct {
	First, Last int
	During      Interval // zero: always
	Period      float64  // During repeats this often; 0: never
}

// RandomBans are independent of an address's request rate.
type RandomBans struct {
	Every  float64 // mean time between two bans of one address, whatever it does
	PerHit float64 // probability that any one hit brings a ban
	Ban    float64 // how long each lasts
}

// Quota is the volume that a site takes from one address. One hit more bans the address.
type Quota struct {
	Hits   int
	Window float64
	Kind   Counter
	Also   []Limit // further windows, which all have to be kept

	Ban          float64 // 0: only until the window has room
	Renew        bool    // each hit during a ban starts it anew
	CountRefused bool    // hits over the limit count too
	Lag          float64 // the site notices an excess this late, and serves it meanwhile

	BySubnet bool // counts and bans whole /24s
	Shared   bool // one count for all addresses, as for an API key
	Announce Announcement

	// ChangeAt is when Hits becomes ChangeTo.
	ChangeAt float64
	ChangeTo int
}

// Limit is so many hits in a window of time.
type Limit struct {
	Hits   int
	Window float64
}

// Counter is the way in which a site counts.
type Counter string

// The counters. The zero value is Sliding, or FromFirst if the quota is announced.
const (
	Sliding   Counter = "sliding"
	Fixed     Counter = "fixed"      // windows follow the clock
	FromFirst Counter = "from-first" // a window starts at an address's first hit
	Leaky     Counter = "leaky"      // a bucket of Hits, which drains in Window
	Weighted  Counter = "weighted"   // HAProxy's: the current window plus the unexpired fraction of the previous one
)

// Announcement is the set of headers in which responses say how much is left.
type Announcement string

// The announcements.
const (
	XRateLimit   Announcement = "x-ratelimit"    // with the reset in epoch seconds
	XRateLimitMS Announcement = "x-ratelimit-ms" // in epoch milliseconds
	Remaining    Announcement = "remaining"      // RateLimit-Remaining, with the reset in seconds from now
	RateLimit    Announcement = "ratelimit"      // RateLimit and RateLimit-Policy
)
