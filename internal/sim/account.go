package sim

import "net/http"

// spuriousText is the body of a block that has no cause.
const spuriousText = "spurious"

// minPagesBetweenSpurious is how many pages an account gets between two spurious errors, so that each is isolated.
const minPagesBetweenSpurious = 3

// An account is a logged-in client as the sites see it. Nil is an anonymous one.
type account struct {
	exit               *Exit
	exits              map[*Exit]bool
	pagesSinceSpurious int // pages served since the last spurious error
	wasThrottled       bool
}

func (w *World) isFlagged(id int) bool { return id > 0 && id <= w.Flagged }

// trackAccount records the exit on which an account is seen.
func (w *World) trackAccount(id int, s *site, via *Exit, now float64) *account {
	if id == 0 {
		return nil
	}
	a := w.accounts[id]
	if a == nil {
		a = &account{exit: via, exits: map[*Exit]bool{}}
		w.accounts[id] = a
	}
	if a.exit != via && !w.isFlagged(id) && !s.waf.isBanned(a.exit, now) {
		w.counters.needlessMoves++
	}
	a.exit, a.exits[via] = via, true
	return a
}

func (a *account) countPage() {
	if a != nil {
		a.pagesSinceSpurious++
	}
}

func (a *account) allowsSpuriousError() bool {
	return a == nil || a.pagesSinceSpurious >= minPagesBetweenSpurious
}

// buildSpuriousError gives an account one 429 and then isolated 403s: none is a reason to move it.
func (a *account) buildSpuriousError(response *Response) {
	switch {
	case a == nil:
		response.setText(http.StatusServiceUnavailable, spuriousText)
	case a.wasThrottled:
		a.pagesSinceSpurious = 0
		response.setText(http.StatusForbidden, spuriousText)
	default:
		a.pagesSinceSpurious, a.wasThrottled = 0, true
		response.setThrottled(spuriousText)
	}
}
