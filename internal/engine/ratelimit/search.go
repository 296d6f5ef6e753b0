package ratelimit

import (
	"math"
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/outcome"
)

// A search tells bans for volume from random blocks, outages and waves.
type search struct {
	noise noise
	// rechecks holds the addresses whose next outcome the search waits for.
	rechecks []*address
	// passed is the last verified suspicion that a canary went beyond. A leaky bucket may still be filling, or a window may have ended.
	suspicion, passed *suspicion
	// earlyCount counts the runs that began short of any suspected count, and decays with each success.
	earlyCount float64
}

// noise counts the addresses' runs of blocks that no quota explains, and those of them that were seen to be brief or persistent.
type noise struct {
	servedCount, runCount, briefCount, persistentCount float64
	// briefStatuses has a bit for the status of each run that has ended without being persistent.
	briefStatuses uint64
}

func getStatusBit(status int) uint64 { return 1 << (uint(status) % 64) }

func (n *noise) addSuccess() {
	const memory = 16384 // requests
	if n.servedCount++; n.servedCount > memory {
		*n = noise{n.servedCount / 2, n.runCount / 2, n.briefCount / 2, n.persistentCount / 2, n.briefStatuses}
	}
}

func (n *noise) removeBan() {
	n.runCount, n.persistentCount = max(n.runCount-1, 0), max(n.persistentCount-1, 0)
}

func (n *noise) isHigh() bool { return n.runCount > params.maxNoise*n.servedCount+4 }

// getPersistentLength returns how many blocks in a row are too many to be random, for a run that runCount includes.
func (n *noise) getPersistentLength(status int) int {
	rate := min((n.runCount-n.persistentCount-0.8)/(n.servedCount+n.runCount+20), 0.5)
	if n.briefStatuses&getStatusBit(status) == 0 {
		rate = 0 // No block with this status has been random.
	}
	return 1 + int(math.Ceil(math.Log(params.falseBanRisk)/math.Log(max(rate, params.falseBanRisk))))
}

// getBanHazard returns the probability that a request starts a ban that has nothing to do with volume. It leaves out the latest run.
func (n *noise) getBanHazard() float64 {
	persistentShare := max(n.persistentCount/(n.persistentCount+n.briefCount+1), params.minBanShare)
	return max((n.runCount-1)*persistentShare, 1) / (n.servedCount + 1)
}

// A suspicion is a count at which one meter was blocked while no other had been served more. The others stay
// behind the canary. Its ban at the same count confirms a quota, and a success beyond that refutes one.
type suspicion struct {
	suspect *meter
	// The suspect was served count requests from since on, and was blocked at blockedAt.
	since, blockedAt instant
	count            int
	// safeCount is served even if the origin's counter lags.
	safeCount int
	// isVerified is set once the suspect's blocks have lasted, and wasPassed if the suspicion continues one that was passed.
	isVerified, wasPassed bool
	// progressAt is when the search last had an outcome.
	progressAt instant
	// traces holds the suspect's ban and those that matched it, and banned their meters.
	traces []requestLog
	banned []*meter
	// probability is the probability that random bans would have matched as well.
	probability float64
	// isAmbiguous is set after a ban that came too early or together with the suspect's, as in an outage or a wave. mismatchCount counts those of canaries.
	mismatchCount int
	isAmbiguous   bool
}

// getTolerance returns how far two counts may differ and be the same limit.
func getTolerance(count int) int { return max(2, int(0.6*math.Sqrt(float64(count)))) }

func (u *suspicion) getInterval() time.Duration {
	return u.blockedAt.Sub(u.since) / time.Duration(u.count)
}

func (u *suspicion) countRequests(m *meter, until instant) int {
	return m.log.countBetween(max(u.since, m.recoveredAt), until)
}

// newSuspicion returns nil if the canary has been served more than m, or random blocks are too frequent to tell.
func (l *Limiter) newSuspicion(m *meter, now instant) *suspicion {
	// A smaller count is left to the rate estimator.
	const minCount, maxExpectedCount = 3, 2
	u := &suspicion{suspect: m, since: m.log.findBurstStart(m.recoveredAt, m.firstBlockAt), blockedAt: m.firstBlockAt, progressAt: now}
	u.count = u.countRequests(m, u.blockedAt)
	u.safeCount = min(u.count-getTolerance(u.count)/2, max(u.countRequests(m, u.blockedAt.Add(-params.counterLag))-1, (u.count+1)/2))
	// The first ban counts with the expected number of such random bans: of the canary, or of any meter.
	if u.probability = l.noise.getBanHazard() * float64(u.count); m != l.canary.address.getMeter(m.level) {
		// A follower's count must also be well above the tolerance, or every random ban would match it.
		if u.probability *= l.countWorkingMeters(m.level); u.count <= 2*getTolerance(u.count) {
			return nil
		}
	} else if p := l.passed; p != nil && p.suspect.level == m.level && p.countRequests(m, u.blockedAt) <= 2*p.count {
		u.traces, u.banned, u.probability = slices.Clip(p.traces), slices.Clip(p.banned), p.probability*l.getMatchProbability(p, m)
		u.wasPassed = true
	}
	// Resets and timeouts can also be the exit's own, so a run of them is that much more likely without a quota.
	if m.status == 0 {
		u.probability *= params.exitFaultFactor
	}
	// A lone IPv6 prefix has no control: its members' blocks look like noise and like a wave. Its own second ban confirms the first.
	if m.level == prefixLevel && l.servedCounts[prefixLevel] == 1 && u.count >= minCount {
		u.probability = params.falseQuotaRisk
		return u
	}
	// A search needs a canary and followers. Only an IPv6 prefix, which is often the whole pool, does without.
	poolSize := len(l.addresses)
	if m.level == rangeLevel {
		poolSize = l.servedCounts[rangeLevel]
	}
	hasFollowers := l.quota != nil || m.level == prefixLevel || float64(poolSize) >= params.minCanaryPool
	if !hasFollowers || u.count < minCount || u.probability > maxExpectedCount || m.members[0].isUnreliable || l.noise.isHigh() || m.isInWave || l.isCanaryAhead(u, m) {
		return nil
	}
	return u
}

// explainsBlock reports whether an address's first block may have the same cause as the suspect's. u may be nil.
func (u *suspicion) explainsBlock(a *address) bool {
	// A block in a tunnel is backdated, and a network's members are blocked together.
	return a.status == StatusInferred || u != nil && (u.suspect.level > addressLevel || slices.Contains(u.suspect.members[0].meters, a.meters[len(a.meters)-1]) ||
		a.servedAt > u.blockedAt || u.countRequests(&a.meter, a.firstBlockAt) >= u.count)
}

// isCanaryAhead reports whether the canary has been served more than the suspect, and its networks more than the suspect's.
func (l *Limiter) isCanaryAhead(u *suspicion, suspect *meter) bool {
	tolerance := 0
	if suspect.status == StatusInferred { // Counts inside tunnels are not exact.
		tolerance = getTolerance(u.count)
	}
	return !slices.ContainsFunc(suspect.members[0].meters, func(m *meter) bool {
		c := l.canary.address.getMeter(m.level)
		isComparable := m == suspect || m.level > suspect.level && m.members[1] != nil && l.servedCounts[m.level] > 1
		return isComparable && (c == nil || u.countRequests(c, c.servedAt) <= u.countRequests(m, u.blockedAt)+tolerance)
	})
}

// getMatchProbability returns the probability that a random ban hits the canary as near to a suspected count as m was hit.
func (l *Limiter) getMatchProbability(u *suspicion, m *meter) float64 {
	const maxProbability = 0.5
	count := max(u.countRequests(m, m.firstBlockAt), u.count+getTolerance(u.count))
	return min(l.noise.getBanHazard()*float64(count-u.safeCount+1), maxProbability)
}

func (l *Limiter) addSuspicionDelay(d *Delay, u *suspicion, m *meter, r *Request, now instant) {
	// The canary is a little faster than the suspect was, and the followers stay trailCount requests behind it.
	const paceFactor, trailCount = 0.6, 2
	switch count, c := u.countRequests(m, now), l.canary.address.getMeter(m.level); {
	// Where single blocks are common, delaying at each would build a backlog that itself exceeds a quota.
	// A recheck that is overdue may never come, as while the breaker is open.
	case !u.isVerified && (r.Retry || now.Sub(u.progressAt) > params.counterLag || u.suspect.blockCount < min(l.noise.getPersistentLength(u.suspect.status)-1, 2)):
	// A blocked address has nothing to lose, and a client that is bound to it moves on only after a response.
	case count < u.safeCount || m.blockCount > 0 && (r.Sticky || m.level == prefixLevel || now.Sub(m.lastBlockAt) > params.stallTimeout):
	case m == c:
		// One request at a time keeps the count exact. A faster canary could exceed a quota that the crawl does not.
		d.Busy = d.Busy || m.inFlight > 0
		d.extendProvisionally(m.lastStartAt.Add(min(scaleDuration(u.getInterval(), paceFactor), params.counterLag)), now)
	case c == nil || count >= u.countProven(c)-trailCount:
		d.extendProvisionally(now.Add(params.pollInterval), now)
	}
}

// countProven returns how many of a meter's requests were served long enough before its last success for a lagging counter to have acted.
func (u *suspicion) countProven(m *meter) int {
	return u.countRequests(m, m.servedAt.Add(-params.counterLag))
}

// findRecheck returns a blocked address whose next outcome the search waits for, or nil.
func (l *Limiter) findRecheck(now instant) *address {
	isReady := func(a *address) bool {
		return a.isIdle(now) && max(a.skippedUntil, a.pausedUntil) <= now && !a.exit.Pinned
	}
	for _, a := range l.rechecks {
		// A network's members can include an address that Sweep has dropped, whose outcome would never come.
		if isReady(a) && l.addresses[a.key] == a {
			return a
		}
	}
	for _, m := range l.bans.meters {
		if l.getProbeTime(m) <= now && m.isIdle(now) && isReady(m.members[0]) {
			return m.members[0]
		}
	}
	return nil
}

func (s *search) addRecheck(a *address) {
	const maxRecheckCount = 4
	s.removeRecheck(a)
	s.rechecks = append(s.rechecks[max(0, len(s.rechecks)+1-maxRecheckCount):], a)
}

// recheckSiblings asks for one request by each of a network's members other than a.
func (s *search) recheckSiblings(network *meter, a *address) {
	for _, member := range network.members {
		if member != a && member != nil && !member.isPersistent {
			s.addRecheck(member)
		}
	}
}

func (s *search) removeRecheck(a *address) (wasListed bool) {
	index := slices.Index(s.rechecks, a)
	if index >= 0 {
		s.rechecks = slices.Delete(s.rechecks, index, index+1)
	}
	return index >= 0
}

// discardEvidence drops the suspicion and the rechecks, as a limit without bans has explained their blocks.
func (s *search) discardEvidence() {
	for _, a := range s.rechecks {
		a.blockRun = blockRun{}
	}
	s.suspicion, s.rechecks = nil, nil
}

// recordServed records that the request of a meter's member a, which started at servedAt, was served.
func (l *Limiter) recordServed(m *meter, a *address, servedAt, now instant) {
	if m.blockCount > 0 {
		// An inferred block is backdated, so only a request that began after its report can end it.
		if servedAt <= m.firstBlockAt || m.status == StatusInferred && servedAt <= m.lastBlockAt {
			return
		}
		l.endBlockRun(m, servedAt, now)
	}
	if m.members[0] == nil {
		l.servedCounts[m.level]++
	}
	if !slices.Contains(m.members[:], a) {
		m.members = [...]*address{a, m.members[0], m.members[1], m.members[2]}
	}
	if m.servedAt = max(m.servedAt, servedAt); m.blockedMember != nil && servedAt > m.blockedMember.firstBlockAt {
		if m.blockedMember == l.canary.address {
			l.appointCanary(now)
		}
		m.blockedMember = nil
	}
	if m.level == addressLevel {
		l.noise.addSuccess()
		l.earlyCount *= params.waveDecay
		l.removeRecheck(a)
	}
	if u := l.suspicion; u != nil && u.suspect.level == m.level {
		if u.countProven(m) >= u.count+getTolerance(u.count) || !u.isVerified && l.isCanaryAhead(u, u.suspect) {
			if l.suspicion = nil; u.isVerified && !u.isAmbiguous && l.quota == nil {
				l.passed = u
			}
		} else if m == l.canary.address.getMeter(m.level) {
			// This success shows that the suspect's ban was no outage.
			if u.progressAt = now; u.isVerified && !u.isAmbiguous && servedAt > u.blockedAt {
				l.confirmIfSignificant(u, now)
			}
		}
	}
	if l.quota != nil && m == l.canary.address.getMeter(l.quota.level) {
		l.recordCanarySuccess(m, now)
	}
}

func (l *Limiter) endBlockRun(m *meter, servedAt, now instant) {
	isQuick := servedAt.Sub(m.firstBlockAt) < params.counterLag
	// Only a recheck shows that a run was brief: any other address may have sat out a ban.
	if m.level == addressLevel && !m.isPersistent && (isQuick || slices.Contains(l.rechecks, m.members[0])) {
		l.noise.briefCount++
	}
	if m.isPersistent && !isQuick {
		m.recoveredAt = servedAt
	} else {
		l.noise.briefStatuses |= getStatusBit(m.status)
	}
	// A suspicion ends with the blocks that raised it. Only an IPv6 prefix has to confirm its own.
	if u := l.suspicion; u != nil && (u.suspect == m || u.isAmbiguous && m.isPersistent) && (m.level != prefixLevel || isQuick) {
		l.suspicion = nil
	}
	if m.isBanned {
		l.endBan(m, servedAt, now)
	}
	m.blockRun = blockRun{}
}

// recordPossibleBan adds a block that no other limit explains to its address's run.
func (l *Limiter) recordPossibleBan(attempt *Attempt, out *Outcome, now instant) {
	// A longer Retry-After announces a ban.
	const maxBriefPause = 2 * time.Second
	a, isCanary := attempt.address, attempt.address == l.canary.address
	// A server error that a retry meets on another address too is an outage.
	if u := l.suspicion; u != nil && out.Repeated && u.suspect != &a.meter && out.Status == u.suspect.status && out.Status >= outcome.FirstServerError && len(u.banned) <= 1 {
		u.suspect.isInWave, l.suspicion = true, nil
	}
	if a.servedAt == 0 || attempt.startedAt < a.servedAt && !attempt.isReconstructed || out.Repeated && !isCanary && a.blockCount == 0 {
		return
	}
	for _, m := range a.meters[1:] {
		// A network is blocked once one member's blocks persist and a second member is blocked too.
		if first := m.blockedMember; first != nil && first != a && first.isPersistent {
			if l.removeRecheck(a); !m.isPersistent {
				m.blockRun = first.blockRun
				m.isBanned = false
				for _, member := range m.members {
					if l.removeRecheck(member); member != nil && member != first && member.blockCount > 0 {
						l.noise.removeBan() // The network's run stands for its members'.
					}
				}
				l.recordPersistentRun(m, now)
			}
			return
		}
	}
	if a.lastBlockAt, a.status, a.retryAfter = now, out.Status, out.RetryAfter; a.isPersistent {
		return
	}
	if isCanary && l.suspicion != nil {
		l.suspicion.progressAt = now
	}
	if a.blockCount == 0 {
		a.blockCount, a.firstBlockAt, a.isInWave = 1, attempt.startedAt, l.earlyCount >= params.waveLength-1
		if l.noise.runCount++; l.suspicion == nil && l.quota == nil {
			l.suspicion = l.newSuspicion(&a.meter, now)
		}
		if !l.suspicion.explainsBlock(a) {
			if l.earlyCount++; l.earlyCount >= params.waveLength {
				l.suspicion = nil
			}
		}
		if u := l.suspicion; l.quota != nil || isCanary && !l.noise.isHigh() || u != nil && (u.suspect == &a.meter || u.suspect.level > addressLevel) {
			l.addRecheck(a)
		}
	} else if a.firstBlockAt = min(a.firstBlockAt, attempt.startedAt); !out.Repeated {
		a.blockCount++
	}
	if out.Status == StatusInferred || out.RetryAfter > maxBriefPause || a.blockCount >= l.noise.getPersistentLength(out.Status) {
		l.noise.persistentCount++
		wasRechecked := l.removeRecheck(a)
		for _, m := range a.meters[1:] {
			if m.servedAt <= a.firstBlockAt && m.members[1] != nil {
				if m.blockedMember = a; wasRechecked {
					l.recheckSiblings(m, a)
				}
			}
		}
		l.recordPersistentRun(&a.meter, now)
	}
}

// recordPersistentRun handles a run of blocks that is too long to be random.
func (l *Limiter) recordPersistentRun(m *meter, now instant) {
	const maxMismatchCount = 3
	m.isPersistent = true
	c := l.canary.address.getMeter(m.level)
	isCanary := m == c
	switch u, network := l.suspicion, m.members[0].getMeter(l.getSearchLevel()); {
	case network != nil && network.level > m.level && network.blockedMember != nil && len(l.rechecks) > 0:
		return // A recheck of another member will show whether the network is blocked.
	case l.quota != nil && m.level == l.quota.level && l.recordQuotaBan(m, now):
	case u == nil || m.level > u.suspect.level || isCanary && !u.isVerified && u.suspect != m:
		if next := l.newSuspicion(m, now); next != nil {
			if l.suspicion = next; u != nil && m.blockedMember.getMeter(addressLevel) == u.suspect {
				next.probability = min(next.probability, u.probability)
			}
			l.addSuspectedBan(m, 1, now)
		}
	case m == u.suspect && !u.isVerified:
		l.addSuspectedBan(m, 1, now)
	case m.level < u.suspect.level:
	// An outage or a wave hits all addresses at one time. A quota hits one that has been served since the suspect's block.
	case u.isVerified && m.servedAt > u.blockedAt && u.countRequests(m, m.firstBlockAt) >= u.safeCount &&
		(c == nil || u.countRequests(m, m.firstBlockAt) >= u.countRequests(c, c.servedAt)):
		l.addSuspectedBan(m, l.getMatchProbability(u, m), now)
	default:
		// Bans that come together with the suspect's are one event, whatever its cause.
		if u.isAmbiguous = true; u.countRequests(m, m.firstBlockAt) >= u.safeCount && m.firstBlockAt.Sub(u.blockedAt) < params.stallTimeout {
			l.noise.removeBan()
		}
		// Tunnels that were opened together are banned together, and their bans show one by one.
		if isCanary && m.status != StatusInferred {
			if u.mismatchCount++; u.mismatchCount == maxMismatchCount {
				l.suspicion = nil
			}
		}
	}
	if isCanary || l.suspicion != nil && l.suspicion.suspect == m {
		l.appointCanary(now)
	}
}

// getSearchLevel returns the level of the suspicion, or else of the quota.
func (l *Limiter) getSearchLevel() int {
	if l.suspicion != nil {
		return l.suspicion.suspect.level
	} else if l.quota != nil {
		return l.quota.level
	}
	return addressLevel
}

// addSuspectedBan adds a ban to the suspicion. chance is the probability of such a ban without a quota.
func (l *Limiter) addSuspectedBan(m *meter, probability float64, now instant) {
	u := l.suspicion
	u.isVerified, l.passed, l.backlog.rate = true, nil, l.getDemand(0, now)
	u.traces, u.banned, u.probability, u.progressAt = append(u.traces, newTrace(m)), append(u.banned, m), u.probability*probability, now
	if m != u.suspect || m.level == prefixLevel {
		l.confirmIfSignificant(u, now)
	}
}

// confirmIfSignificant confirms a suspicion that random bans are unlikely to explain. A larger pool can afford more bans for that.
func (l *Limiter) confirmIfSignificant(u *suspicion, now instant) {
	if len(u.banned) > 1 && u.probability*l.countWorkingMeters(u.suspect.level) <= params.falseQuotaRisk {
		l.suspicion = nil
		l.confirmQuota(u, now)
	}
}
