package balancer

// A belief is a probability distribution over the hidden states of a pair, which successRates lists.
type belief [6]float32

const blockedState, bestState = 0, len(belief{}) - 1

func (b *belief) blockedProbability() float64 { return float64(b[blockedState]) }

// successProbability returns the probability that the next attempt succeeds.
func (b *belief) successProbability() float64 {
	r := &successRates
	return float64(b[0]*r[0] + b[1]*r[1] + b[2]*r[2] + b[3]*r[3] + b[4]*r[4] + b[5]*r[5])
}

// probabilityAbove returns the probability that the success rate is at least minRate.
func (b *belief) probabilityAbove(minRate float64) (sum float64) {
	for state := bestState; state >= 0 && float64(successRates[state]) >= minRate; state-- {
		sum += float64(b[state])
	}
	return sum
}

// observeSuccess applies Bayes' rule to a success.
func (b *belief) observeSuccess() {
	for state := range b {
		b[state] *= successRates[state]
	}
	b.normalize()
}

// observeFailure applies Bayes' rule to a failure. responsibility is the probability that no other cause explains it.
func (b *belief) observeFailure(responsibility float64) {
	for state := range b {
		b[state] *= 1 - float32(responsibility)*successRates[state]
	}
	b.normalize()
}

// setBlocked sets the blocked probability, and keeps the proportions of the other states.
func (b *belief) setBlocked(probability float64) {
	b[blockedState] = 0
	b.normalize()
	b.mix(&belief{blockedState: 1}, min(probability, 0.999))
}

// mix moves fraction of the probability mass to other.
func (b *belief) mix(other *belief, fraction float64) {
	for state := range b {
		b[state] += float32(fraction) * (other[state] - b[state])
	}
}

func (b *belief) normalize() {
	scale := 1 / (b[0] + b[1] + b[2] + b[3] + b[4] + b[5])
	for state := range b {
		b[state] *= scale
	}
}

func toOdds(probability float64) float64 { return max(probability, 1e-4) / max(1-probability, 1e-4) }

func toProbability(odds float64) float64 { return odds / (1 + odds) }
