package balancer

import "time"

// A Ratio is a success ratio with exponentially decayed counts: the parameters of a Beta distribution.
type Ratio struct{ successes, total float32 }

// Add counts one sample.
func (r *Ratio) Add(success bool) { r.addValue(float64(toCount(success)), 1) }

// addValue counts a sample that is worth value, from 0 for a failure to 1 for a success, weight times.
func (r *Ratio) addValue(value, weight float64) {
	decay := float32(1 - (1-ratioDecay)*weight)
	r.successes, r.total = r.successes*decay+float32(value*weight), r.total*decay+float32(weight)
}

// Estimate returns the posterior mean, where prior counts for priorWeight samples.
func (r Ratio) Estimate(prior, priorWeight float64) float64 {
	return (float64(r.successes) + prior*priorWeight) / (float64(r.total) + priorWeight)
}

// mean returns the plain ratio, or 0 without samples.
func (r Ratio) mean() float64 { return float64(r.successes / max(r.total, 1e-9)) }

func toCount(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// Latency tracks a delay and its deviation, as TCP does for round trips (RFC 6298).
type Latency struct{ mean, deviation, typical time.Duration }

// Add counts one delay.
func (l *Latency) Add(delay time.Duration) {
	const gainDivisor, typicalGainDivisor = 8, 20
	if l.mean == 0 {
		l.mean, l.deviation, l.typical = max(delay, 1), delay/2, max(delay, 1)
		return
	}
	l.deviation += ((delay - l.mean).Abs() - l.deviation) / gainDivisor
	l.mean = max(l.mean+(delay-l.mean)/gainDivisor, 1)
	// Outliers are clipped, so that a few slow exits do not make their latency the typical one.
	l.typical += (min(delay, 2*l.typical+10*time.Millisecond) - l.typical) / typicalGainDivisor
}

// Mean returns the mean delay, or 0 without samples.
func (l *Latency) Mean() time.Duration { return l.mean }

// UpperBound returns a delay that few samples exceed, or 0 without samples.
func (l *Latency) UpperBound() time.Duration { return 3*l.mean + 4*l.deviation }

// Latencies keeps the delays of plain requests apart from those of tunnels.
type Latencies [2]Latency

// For returns the tracker for tunnels, or the one for plain requests.
func (l *Latencies) For(tunnel bool) *Latency { return &l[toCount(tunnel)] }
