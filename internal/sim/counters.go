package sim

// A request sent just before an outage may land in it, and a proxy gets a
// while to notice its end. Both are in seconds.
const (
	beforeOutage = 0.1
	afterOutage  = 2
)

// counters are the inputs of the metrics.
type counters struct {
	// These count hits on the sites.
	hits              int
	blocked           int // refused for the exit that they came from, or for their rate
	undeliverableHits int // that no exit could have delivered
	paid              int // by way of paid exits
	needlessMoves     int // of an account away from an exit that still worked

	// These count requests, the warm-up's too.
	counted       int // that are not excluded
	undeliverable int // that no exit could have delivered when they were sent
	pages         int // delivered before the end

	// These leave the warm-up out.
	steadyPages   int
	byOrigin      []deliveryCount
	firstRequests deliveryCount
	// latencies holds the seconds to each page, and failureLatencies those to each failure.
	latencies, failureLatencies []float32
}

type deliveryCount struct{ sent, delivered int }

func (s *deliveryCount) addRequest(delivered bool) {
	s.sent++
	if delivered {
		s.delivered++
	}
}

// RecordResponse records what a client got, which is nil if it got no site's response
// in time, and reports whether that was the page.
func (w *World) RecordResponse(r Request, got *Response, sent, ended float64) (delivered bool) {
	delivered = r.IsPage(got)
	excused := w.isExcluded(r, got, sent)
	w.mu.Lock()
	defer w.mu.Unlock()
	t := &w.counters
	if delivered && ended <= w.Seconds {
		t.pages++
		if ended >= w.Warmup {
			t.steadyPages++
		}
	}
	if r.forbidden || r.site.isDown(sent) {
		t.undeliverable++
	}
	if excused {
		return delivered
	}
	t.counted++
	if sent < w.Warmup {
		return delivered
	}
	t.byOrigin[r.config].addRequest(delivered)
	if r.first && r.site.Copies > 0 {
		t.firstRequests.addRequest(delivered)
	}
	if delivered {
		t.latencies = append(t.latencies, float32(ended-sent))
	} else {
		t.failureLatencies = append(t.failureLatencies, float32(ended-sent))
	}
	return delivered
}

// isExcluded reports whether a request is left out of the delivered metrics.
func (w *World) isExcluded(r Request, got *Response, sent float64) bool {
	down := func(at float64) bool { return r.site.isDown(at) || w.Exits.Unreachable.Contains(at) }
	isSpurious := r.Account > 0 && got != nil && got.text == spuriousText
	return r.forbidden || isSpurious || down(sent) || down(sent+beforeOutage) || down(sent-afterOutage)
}
