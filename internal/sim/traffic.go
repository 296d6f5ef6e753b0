package sim

import (
	"cmp"
	"net/http"
	"strconv"
	"time"
)

// minThinkTimeAfterFailure limits the request rate of a worker whose requests fail fast.
const minThinkTimeAfterFailure = 100 * time.Millisecond

// Request is one page for a client to ask for.
type Request struct {
	Hit
	Post bool

	config    int
	site      *site
	forbidden bool
	// first marks the first request to its site.
	first bool
}

// WorkerCount is how many clients send one request at a time. With none, traffic is open-loop: see GetArrivalTime.
func (s *Scenario) WorkerCount() int { return cmp.Or(s.Accounts, s.Workers) }

// GetArrivalTime is when the request with this index is sent in open-loop traffic, or when
// the worker with this index starts. It reports false for a time past the end.
func (s *Scenario) GetArrivalTime(n int) (at float64, ok bool) {
	if s.Rate == 0 {
		return 0, true
	}
	early := int(s.SpeedsUpAt * s.EarlyRate)
	if n < early {
		return float64(n) / s.EarlyRate, true
	}
	return s.SpeedsUpAt + float64(n-early)/s.Rate, n-early < int((s.Seconds-s.SpeedsUpAt)*s.Rate)
}

// GetThinkTime is how long a worker waits before its next request.
func (s *Scenario) GetThinkTime(delivered bool) (pause time.Duration) {
	if s.Rate > 0 {
		pause = Duration(float64(s.WorkerCount()) / s.Rate)
	}
	if !delivered && s.Accounts == 0 {
		return max(pause, minThinkTimeAfterFailure)
	}
	return pause
}

// Timeout is how long a client waits for a page.
func (s *Scenario) Timeout() time.Duration {
	return Duration(cmp.Or(s.ClientTimeout, DefaultClientTimeout))
}

// GetSessionName names the session of the client with this index, if it has one.
func (s *Scenario) GetSessionName(client int) string {
	if s.Accounts == 0 {
		return ""
	}
	return "cart" + strconv.Itoa(client)
}

// GetSlotName names the slot of the client with this index, if it has one.
func (s *Scenario) GetSlotName(client int) string {
	if !s.Slots {
		return ""
	}
	return strconv.Itoa(client)
}

// NextRequest draws the next request of the client with this index, which counts from 0.
func (w *World) NextRequest(client int) Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	var r Request
	section := "/cart/"
	if w.Accounts > 0 {
		r.Account, r.config = client+1, client%len(w.Origins)
		r.site, r.forbidden = w.copies[r.config][0], w.isFlagged(r.Account)
	} else {
		r.config = w.drawOriginIndex()
		r.site = w.drawSite(r.config)
		section = w.drawSection(r.site)
		r.forbidden = section == privatePath
	}
	n := w.requestCount
	w.requestCount++
	if r.site.URLs > 0 {
		n %= r.site.URLs
	}
	r.Host, r.Path = r.site.host, section+strconv.Itoa(n)
	r.Post = w.Posts > 0 && w.posts.Float64() < w.Posts
	r.first, r.site.isRequested = !r.site.isRequested, true
	return r
}

func (w *World) drawOriginIndex() int {
	total := 0.0
	for i := range w.Origins {
		total += w.Origins[i].Share
	}
	point := w.traffic.Float64() * total
	for i := range w.Origins {
		point -= w.Origins[i].Share
		if point < 0 {
			return i
		}
	}
	return 0
}

func (w *World) drawSite(config int) *site {
	copies := w.copies[config]
	if len(copies) == 1 {
		return copies[0]
	}
	return copies[w.traffic.IntN(len(copies))]
}

func (w *World) drawSection(s *site) string {
	point := w.traffic.Float64()
	for _, section := range [...]struct {
		path  string
		share float64
	}{{privatePath, s.Forbidden}, {searchPath, s.SearchShare}, {missingPath, s.Missing}, {movedPath, s.Moved}} {
		point -= section.share
		if point < 0 {
			return section.path
		}
	}
	return itemPath
}

// IsPage reports whether a response is the one that the client expected. Nil is none at all.
func (r *Request) IsPage(got *Response) bool {
	var page Response
	r.site.buildPage(&page, r.Path)
	return got != nil && got.equals(&page)
}

// Report is a client's feedback on one response.
type Report struct {
	// Refused is set if the response is not the page, and Blocked if its status does not show that.
	Refused, Blocked bool
}

// BuildReport returns a client's feedback on a response, and whether it sends any.
func (s *Scenario) BuildReport(r Request, got *Response) (report Report, sends bool) {
	if s.Feedback == "" || got == nil {
		return report, false
	}
	report.Refused = !r.IsPage(got)
	report.Blocked = report.Refused && got.Status < http.StatusBadRequest
	return report, report.Refused || s.Feedback == ReportAll
}
