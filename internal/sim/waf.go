package sim

import (
	"math/rand/v2"
)

// A waf holds the bans and block probabilities of the cheap exits, for one site or several.
type waf struct {
	config             *OriginConfig
	exits              []*Exit
	seed               uint64
	churnPeriod        int // of Churn, for which banned was drawn
	banned             []bool
	blockProbabilities []float64
	randomBans         map[*Exit]*randomBan
}

// A randomBan is an address's present or next ban, and the source of those after it.
type randomBan struct {
	span Interval
	rng  *rand.Rand
	// hitUntil ends a ban that a hit has triggered.
	hitUntil float64
}

func generateWAF(config *OriginConfig, exits []*Exit, layout *rand.Rand, seed uint64) *waf {
	g := &waf{config: config, exits: exits, seed: seed}
	g.generateBans(layout)
	if lower, upper := config.Suspicion[0], config.Suspicion[1]; upper > 0 {
		g.blockProbabilities = make([]float64, len(exits))
		for rank, id := range layout.Perm(len(exits)) {
			g.blockProbabilities[id] = lower + (upper-lower)*float64(rank)/float64(len(exits))
		}
	}
	return g
}

func (g *waf) generateBans(rng *rand.Rand) {
	n := len(g.exits)
	g.banned = make([]bool, n)
	for _, id := range rng.Perm(n)[:scaleCount(g.config.Banned, n)] {
		g.banned[id] = true
	}
	subnets := make([]bool, g.exits[n-1].subnet+1)
	for _, subnet := range rng.Perm(len(subnets))[:scaleCount(g.config.BannedSubnets, len(subnets))] {
		subnets[subnet] = true
	}
	for _, e := range g.exits {
		g.banned[e.ID] = g.banned[e.ID] || subnets[e.subnet]
	}
}

// isBanned reports whether an exit is banned at this time, for a reason other than its volume.
func (g *waf) isBanned(e *Exit, now float64) bool {
	p := g.config
	if e.paid {
		return false
	}
	if p.Churn > 0 && int(now/p.Churn) > g.churnPeriod {
		g.churnPeriod = int(now / p.Churn)
		g.generateBans(rand.New(rand.NewPCG(g.seed, uint64(g.churnPeriod))))
	}
	for _, ban := range p.FixedBans {
		if e.ID >= ban.First && e.ID <= ban.Last && (ban.During == Interval{} || ban.During.Recurs(ban.Period, now)) {
			return true
		}
	}
	if p.RandomBans != nil && g.getRandomBan(e).isActive(p.RandomBans, now) {
		return true
	}
	return g.banned[e.ID] && now >= p.BanFrom && (p.BanUntil == 0 || now < p.BanUntil)
}

// isBannedPermanently reports whether an exit is banned from some time until the end.
func (g *waf) isBannedPermanently(e *Exit, end float64) bool {
	return !e.paid && g.banned[e.ID] && g.config.Churn == 0 && (g.config.BanUntil == 0 || g.config.BanUntil >= end)
}

// checkHit evaluates one hit, and may ban its exit for it.
func (g *waf) checkHit(e *Exit, now float64, rng *rand.Rand) bool {
	if e.paid {
		return false
	}
	if g.isBanned(e, now) {
		return true
	}
	if random := g.config.RandomBans; random != nil && rng.Float64() < random.PerHit {
		g.getRandomBan(e).hitUntil = now + random.Ban
		return true
	}
	return g.blockProbabilities != nil && rng.Float64() < g.blockProbabilities[e.ID]
}

func (g *waf) getRandomBan(e *Exit) *randomBan {
	if g.randomBans == nil {
		g.randomBans = map[*Exit]*randomBan{}
	}
	if g.randomBans[e] == nil {
		g.randomBans[e] = &randomBan{rng: rand.New(rand.NewPCG(^g.seed, uint64(e.ID)))}
	}
	return g.randomBans[e]
}

func (b *randomBan) isActive(config *RandomBans, now float64) bool {
	for config.Every > 0 && b.span[1] <= now {
		from := b.span[1] + config.Every*b.rng.ExpFloat64()
		b.span = Interval{from, from + config.Ban}
	}
	return b.span.Contains(now) || now < b.hitUntil
}
