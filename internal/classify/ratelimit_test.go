package classify

import (
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
)

// announcedAt is 1800000000 in seconds since the epoch.
var announcedAt = time.Date(2027, 1, 15, 8, 0, 0, 0, time.UTC)

func parseFields(lines string) (h h1.Header) {
	for line := range strings.SplitSeq(lines, "\n") {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

func newAnnouncement(remaining, limit int, reset, window time.Duration) outcome.Announcement {
	return outcome.Announcement{Made: true, Remaining: remaining, Limit: limit, Reset: reset, Window: window}
}

var announcements = map[string]outcome.Announcement{
	"X-RateLimit-Limit: 60\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1800000090":                    newAnnouncement(0, 60, 90*time.Second, 0),
	"X-RateLimit-Remaining: 7\nX-RateLimit-Reset: 1800000001500":                                        newAnnouncement(7, 0, 1500*time.Millisecond, 0),
	"X-RateLimit-Remaining: 598.0\nX-RateLimit-Reset: 30":                                               newAnnouncement(598, 0, 30*time.Second, 0),
	"X-RateLimit-Remaining: 1\nX-RateLimit-Reset: 1800000009.5\nX-RateLimit-Reset-After: 2.5":           newAnnouncement(1, 0, 2500*time.Millisecond, 0),
	"X-Rate-Limit-Remaining: 3\nX-Rate-Limit-Reset: 2027-01-15T08:01:00Z":                               newAnnouncement(3, 0, time.Minute, 0),
	"X-RateLimit-Remaining: 3\nX-RateLimit-Reset: Fri, 15 Jan 2027 08:02:00 GMT":                        newAnnouncement(3, 0, 2*time.Minute, 0),
	"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1799999999":                                           newAnnouncement(0, 0, time.Second, 0),
	"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 1800003610\nDate: Fri, 15 Jan 2027 09:00:00 GMT":      newAnnouncement(0, 0, 10*time.Second, 0),
	"X-RateLimit-Remaining: 4\nX-RateLimit-Reset: soon":                                                 newAnnouncement(4, 0, 0, 0),
	"RateLimit-Limit: 100;w=21600\nRateLimit-Remaining: 76;w=21600":                                     newAnnouncement(76, 100, 0, 6*time.Hour),
	"RateLimit-Limit: 10\nRateLimit-Remaining: 2\nRateLimit-Reset: 0\nRateLimit-Policy: 5;w=1, 10;w=60": newAnnouncement(2, 10, time.Second, time.Minute),
	"RateLimit: limit=10, remaining=5, reset=30\nRateLimit-Policy: 10;w=60":                             newAnnouncement(5, 10, 30*time.Second, time.Minute),
	`RateLimit: "default";r=50;t=30` + "\n" + `RateLimit-Policy: "default";q=100;w=60`:                  newAnnouncement(50, 100, 30*time.Second, time.Minute),
	`RateLimit: burst;a=9;w=4`:                                                       newAnnouncement(9, 0, 4*time.Second, 0),
	`RateLimit: "minute";r=8;t=5, "day";r=2;t=900`:                                   newAnnouncement(2, 0, 15*time.Minute, 0),
	`RateLimit: "minute";r=0;t=5` + "\n" + `RateLimit: "day";r=0;t=900`:              newAnnouncement(0, 0, 15*time.Minute, 0),
	`RateLimit: "b";r=1;t=5` + "\n" + `RateLimit-Policy: "b";q=9;qu="content-bytes"`: {},
	"RateLimit: ;;\nX-RateLimit-Remaining: 2":                                        newAnnouncement(2, 0, 0, 0),
	"x-ratelimit-remaining-requests: 59\nx-ratelimit-limit-requests: 60\nx-ratelimit-reset-requests: 1m30s\nx-ratelimit-remaining-tokens: 5": newAnnouncement(59, 60, 90*time.Second, 0),
	"Acme-RateLimit-Requests-Remaining: 3\nAcme-RateLimit-Requests-Limit: 50":                                                                newAnnouncement(3, 50, 0, 0),
	"X-RateLimit-Remaining-Day: 90\nX-RateLimit-Remaining-Minute: 4\nX-RateLimit-Limit-Minute: 5":                                            newAnnouncement(4, 5, 0, time.Minute),
	"X-RateLimit-Remaining: 1\nX-RateLimit-Resource: search":                                                                                 {Made: true, Remaining: 1, Resource: hashStrings("search")},
	"X-RateLimit-Remaining: 1\nX-RateLimit-Bucket: ab12":                                                                                     {Made: true, Remaining: 1, Resource: hashStrings("ab12")},
	`RateLimit: "user";r=1;pk=:YW5u:`:                                                                                                        {Made: true, Remaining: 1, Resource: hashStrings("user", "ann")},
	"X-RateLimit-Remaining: 0\nAge: 900":                                                                                                     {IsCached: true},
	"X-RateLimit-Remaining: 0\nCF-Cache-Status: HIT":                                                                                         {IsCached: true},
	"X-RateLimit-Remaining: 0\nCache-Status: edge; hit":                                                                                      {IsCached: true},
	"X-RateLimit-Remaining: 2\nAge: 0\nX-Cache: MISS":                                                                                        newAnnouncement(2, 0, 0, 0),
	"X-Credits-Remaining: 0":                                                                                                                 {},
	"X-RateLimit-Remaining: -1":                                                                                                              {},
	"X-RateLimit-Remaining: NaN":                                                                                                             {},
	"X-RateLimit-Limit: 60":                                                                                                                  {},
}

func TestParseRateLimitReadsEverySpelling(t *testing.T) {
	for lines, expected := range announcements {
		if got := ParseRateLimit(parseFields(lines), announcedAt); got != expected {
			t.Errorf("%q: got %+v, expected %+v", lines, got, expected)
		}
	}
}

func FuzzParseRateLimit(f *testing.F) {
	for lines := range announcements {
		f.Add(lines)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		announcement := ParseRateLimit(parseFields(lines), announcedAt)
		if min(announcement.Remaining, announcement.Limit) < 0 || max(announcement.Remaining, announcement.Limit) > maxAnnouncedCount ||
			min(announcement.Reset, announcement.Window) < 0 || max(announcement.Reset, announcement.Window) > MaxRetryAfter || !announcement.Made && announcement != (outcome.Announcement{IsCached: announcement.IsCached}) {
			t.Errorf("%q gave %+v", lines, announcement)
		}
	})
}

func TestParseRetryAfterReadsEpochTimes(t *testing.T) {
	for value, expected := range map[string]time.Duration{
		"1800000090": 90 * time.Second, "1800000001500": 1500 * time.Millisecond, "2027-01-15T08:01:00Z": time.Minute,
		"1799999000": 0, "2020-01-01T00:00:00Z": 0, "90s": 90 * time.Second, "-90s": 0,
	} {
		if got := ParseRetryAfter(parseFields("retry-after: "+value), announcedAt); got != expected {
			t.Errorf("%q: got %v, expected %v", value, got, expected)
		}
	}
}

func TestHashCredentialSeparatesAccounts(t *testing.T) {
	// Each group is one account, and the first is anonymous.
	groups := [][][2]string{
		{{"Accept: */*", "/a?page=2"}, {"Proxy-Authorization: Basic eDp5\nIdempotency-Key: 1\nX-CSRF-Token: 2", "/"}},
		{{"Authorization: Bearer a", "/a"}, {"authorization: Bearer a\nCookie: id=1", "/b?page=2"}},
		{{"Authorization: Bearer b", "/a"}},
		{{"X-Api-Key: c", "/a"}, {"Accept: */*", "/a?page=2&API_KEY=c"}},
		{{"Private-Token: d", "/a"}},
		{{"Cookie: id=1", "/a"}},
	}
	groupByHash := map[uint64]int{0: 0}
	for index, group := range groups {
		for _, request := range group {
			hash := HashCredential(parseFields(request[0]), request[1])
			if other, isKnown := groupByHash[hash]; isKnown && other != index {
				t.Errorf("%q has the hash of group %d", request, other)
			}
			groupByHash[hash] = index
		}
	}
	if len(groupByHash) != len(groups) {
		t.Errorf("got %d hashes for %d accounts", len(groupByHash), len(groups))
	}
}
