package balancer

import (
	"github.com/exitvane/exitvane/internal/engine/registry"
	"github.com/exitvane/exitvane/internal/outcome"
)

// estimator holds the priors and rates that are learned from all pairs of an origin.
type estimator struct {
	// quality is the distribution of states among pairs that are not blocked. stateTotals is its sufficient statistic.
	quality     belief
	stateTotals [len(belief{})]float64
	pools       []*poolState
	domainTable
	membership membership
	// persistence is the fraction of unexpected failures that the pair's next attempt repeats.
	persistence Ratio
	// Stalls is the fraction of overdue attempts that the pair, and not the URL, was responsible for.
	Stalls Ratio
}

// poolState is how one pool's exits fare on the origin.
type poolState struct {
	pool        *registry.Pool
	firstTrials Ratio
	// hazard is the cumulative hazard of new blocks (Nelson-Aalen). failureRate is the recent failure rate of healthy pairs.
	hazard, failureRate float64
}

func (e *estimator) ensurePool(pool *registry.Pool) *poolState {
	for _, state := range e.pools {
		if state.pool == pool {
			return state
		}
	}
	e.pools = append(e.pools, &poolState{pool: pool})
	return e.pools[len(e.pools)-1]
}

// blockProbability returns the probability that an unexpected failure starts a block.
func (e *estimator) blockProbability() float64 {
	return max(e.persistence.Estimate(persistencePrior, persistenceWeight), minPersistence)
}

// recordRetestSuccess counts a failure that the pair's next attempt did not repeat. A pair that is not blocked also repeats
// failures by chance, so a success counts below 0: the mean is then the share of failures that are blocks.
func (e *estimator) recordRetestSuccess(b belief, weight float64) {
	b.setBlocked(0)
	e.persistence.addValue(1-1/max(b.successProbability(), 0.5), weight)
}

// Estimate returns the probability that the next attempt through x succeeds.
//
// Without a pair, each level is the prior of the next: the setting prior, the exit's pool, and
// its failure domains. Its record on other origins then scales the odds.
func (o *Origin) Estimate(x *registry.Exit, now instant) float64 {
	if p := o.pairs[x]; p != nil {
		return o.Predict(p, now).Predicted
	}
	return o.estimateUntried(x) * x.EstimateReachability(now)
}

func (o *Origin) estimateUntried(x *registry.Exit) float64 {
	prior, oddsRatio := o.Policy().Prior, 1.0
	if g := o.findReferenceGroup(); g != nil && !x.IsEphemeral() {
		prior, oddsRatio = g.baseRate(), toOdds(g.predictSuccess(x))/toOdds(g.baseRate())
	}
	probability := o.ensurePool(x.Pool()).firstTrials.Estimate(prior, poolWeight)
	for _, domain := range x.Domains {
		if domain.IsInformative() {
			probability = o.estimateDomain(domain.DomainKey, probability)
		}
	}
	return toProbability(toOdds(probability) * oddsRatio)
}

// Predict returns what is known of p before an attempt, or before a result that comes without one, such as a client's report.
func (o *Origin) Predict(p *Pair, now instant) Attempt {
	b, pool := p.computeBelief(now), o.ensurePool(p.Exit.Pool())
	baseline := b.successProbability()
	if p.provisional != nil {
		p.provisional.applyTo(&b, 1, 0)
	}
	for i := 0; p.pendingCount > 0 && !o.Breaker.IsOpen() && i < len(o.pending); i++ {
		if f := o.pending[i]; f.Pair == p {
			f.applyTo(&b, f.weight, o.forbiddenProbability(f.url))
		}
	}
	return Attempt{Pair: p, Predicted: b.successProbability() * p.survivalProbability(pool.hazard), Baseline: baseline, hazard: pool.hazard}
}

// computeBelief returns the pair's belief at now, without its pending failures.
func (p *Pair) computeBelief(now instant) belief {
	b, o := p.belief, p.Origin
	switch blocked := b.blockedProbability(); {
	case p.updatedAt == 0:
		b = o.quality
		b.setBlocked(max(1-o.estimateUntried(p.Exit)/b.successProbability(), 0.01))
	case blocked > 0.05:
		stillBlocked := blocked / (1 + max(now.Sub(p.updatedAt).Seconds(), 0)/blockHalfLife.Seconds())
		// A pair that recovers has a new state: the failures during its block say nothing of it.
		b.setBlocked(0)
		b.mix(&o.quality, (blocked-stillBlocked)/max(1-stillBlocked, 1e-6))
		if p.awaitsRetest {
			stillBlocked = min(stillBlocked, o.blockProbability())
		}
		b.setBlocked(stillBlocked)
	}
	return b
}

// survivalProbability returns the probability that no block has started since the pair's last success, given other pairs' failures.
func (p *Pair) survivalProbability(hazard float64) float64 {
	if p.updatedAt == 0 || hazard <= p.hazard {
		return 1
	}
	return max(1/(1+hazard-p.hazard), minSurvival)
}

// applyTo updates b, a belief of the failure's pair. weight is the probability that neither a rate limit
// nor an outage explains the failure, and forbiddenProbability that its URL does.
func (f *Failure) applyTo(b *belief, weight, forbiddenProbability float64) {
	p := f.Pair
	// The likelihood uses what the other attempts show of the URL, without this failure itself.
	responsibility := weight * (1 - toProbability(toOdds(forbiddenProbability)/f.urlFactor))
	if p.applyDrift(b); !p.Exit.KeepsAddress() {
		b.observeFailure(responsibility)
		return
	}
	b.mix(&belief{blockedState: 1}, 1-p.survivalProbability(f.hazard))
	b.observeFailure(responsibility)
	// The hazard of a new block is at least what makes this the share of failures that persist.
	b.setBlocked(max(b.blockedProbability(), weight*(1-forbiddenProbability)*p.Origin.blockProbability()))
}

// applyDrift allows for a change of the pair's state since its last attempt.
func (p *Pair) applyDrift(b *belief) {
	if p.Exit.KeepsAddress() {
		b.mix(&p.Origin.quality, driftRate)
	} else {
		b.mix(&p.Origin.quality, rotatingDriftRate)
	}
}

// setBelief stores the pair's belief, and updates the origin's distribution of states.
func (p *Pair) setBelief(b belief, now instant) {
	o := p.Origin
	for state := blockedState + 1; state < len(b); state++ {
		o.stateTotals[state] += float64(b[state] - p.belief[state])
		o.quality[state] = float32(max(o.stateTotals[state], 0)) + float32(qualityWeight)*defaultQuality[state]
	}
	o.quality.normalize()
	p.belief, p.updatedAt = b, now
}

// observeResponse updates the pair's belief with an attempt that the origin served.
func (p *Pair) observeResponse(attempt *Attempt, now instant) {
	const converged = 0.99 // A further success would change next to nothing.
	if p.hazard = max(p.hazard, attempt.hazard); p.belief[bestState] > converged {
		p.updatedAt = now
		return
	}
	b := p.computeBelief(now)
	p.applyDrift(&b)
	b.observeSuccess()
	p.setBelief(b, now)
}

// observeRawFailure updates the estimates that cannot wait for attribution, since they steer the retry.
// responsibility is the present probability that neither the URL nor a limit explains the failure.
func (o *Origin) observeRawFailure(attempt *Attempt, source outcome.Source, responsibility float64) {
	switch p, pool := attempt.Pair, o.ensurePool(attempt.Pair.Exit.Pool()); {
	case o.Breaker.IsOpen(), source == outcome.FromClient: // Clients report failures and not successes, which gives no rate.
	case p.trialCount == 0:
		pool.firstTrials.addValue(0, responsibility)
	case p.IsHealthy() && p.Exit.KeepsAddress():
		surprise := responsibility * attempt.Baseline
		pool.failureRate += failureRateGain * surprise * (1 - pool.failureRate)
		pool.hazard += surprise * o.blockProbability() * max(pool.failureRate, 1/float64(o.HealthyCount+1))
	}
}

// IsStalled reports whether there is evidence that the exit, and not a slow URL, keeps an overdue attempt from its response.
// isSticky is whether its client puts all attempts on this pair.
func (o *Origin) IsStalled(p *Pair, began instant, isSticky bool) bool {
	const minStalledAttempts, minStallRate = 3, 0.6
	if p.LastSuccess > began && p.Exit.KeepsAddress() {
		return false
	}
	// Attempts pile up on this pair alone, while the origin responds through others.
	piledUp := !isSticky && p.inFlight >= minStalledAttempts && int(p.inFlight)*o.HealthyCount > minStalledAttempts*o.InFlight && o.controlAt > began
	return piledUp || p.kind == outcome.NoResponse && !p.IsHealthy() || !p.Exit.IsHealthy() || o.Stalls.Estimate(0, 1) >= minStallRate
}
