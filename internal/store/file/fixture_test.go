package file_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/session"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/store/codec"
	"github.com/exitvane/exitvane/internal/store/file"
)

// fixture was written by format version 1 and is never written again: every
// later release has to read it.
const fixture = "testdata/v1/production.db"

var fixtureTime = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)

func fixtureRecords() engine.Records {
	at := func(minutes int) time.Time { return fixtureTime.Add(time.Duration(minutes) * time.Minute) }
	const good, quarantined, banned = "203.0.113.1:8080", "203.0.113.2:8080", "203.0.113.3:8080~0badc0de"
	return engine.Records{
		Exits: []engine.ExitRecord{{
			Exit: banned, Egress: netip.MustParseAddr("198.51.100.3"), Country: "de", ASN: 64500, Good: 40, Bad: 2,
			Banned: at(-1), Until: at(14), Kind: outcome.Responded, Reason: "403 on shop.example", Released: at(-60), Switched: at(-2), Disabled: true,
		}},
		Origins: []engine.OriginRecord{{
			Origin: "shop.example", LastUsed: at(0), LastGood: at(0), Rate: 12.5, Throttled: at(-3), Resume: at(-2),
			Paused: at(-20), Switched: at(-30),
			Hours:          []api.Bucket{{Start: at(-60), Counts: api.Counts{Requests: 90, Delivered: 88, Attempts: 95, Blocked: 7}}},
			FailureDomains: []engine.DomainRecord{{Kind: exit.ByRange, Name: "198.51.100.0/24", Score: 0.25, Trials: 4, Isolated: at(-1), Until: at(4)}},
		}},
		Pairs: []engine.PairRecord{
			{Origin: "shop.example", Exit: good, Score: 1, Trials: 30, Good: 30, Seen: true, LastGood: at(0), Gap: 250 * time.Millisecond},
			{
				Origin: "shop.example", Exit: quarantined, Score: 0.5, Trials: 12, Good: 8, Streak: 4, Kind: outcome.Responded, Status: 403,
				Seen: true, LastGood: at(-9), LastBad: at(-1), Until: at(4), Decided: at(-1),
			},
			{Origin: "news.example", Exit: quarantined, Score: 0.75, Trials: 2, Good: 1, Streak: 1, Kind: outcome.NoResponse, LastGood: at(-5), LastBad: at(-4)},
		},
		Sessions: []engine.SessionRecord{{
			SessionKey: api.SessionKey{User: "crawler", Name: "cart-1"}, Exit: good, Generation: 2, Since: at(-10),
			Source: session.Source{Pool: "main", PoolBound: true}, Created: at(-90), LastUsed: at(0), Idle: 24 * time.Hour,
			Home: "shop.example", Requests: 55, SoftBlocks: 1, Demoted: true, Fled: true,
			Decisions: []api.Decision{{Time: at(-10), Action: api.Repin, Reason: "2 soft blocks", Exit: good, Origin: "shop.example"}},
		}, {
			SessionKey: api.SessionKey{Name: "cart-2"}, Origin: "shop.example", Exit: "gate.example:7000~12345678", Since: at(-1),
			Source: session.Source{Pool: "spare", Country: "de", Gateway: "gate.example:7000~87654321", Token: 77}, Created: at(-1), LastUsed: at(1), Idle: time.Hour,
		}},
		Usage: []engine.UsageRecord{{
			By: usage.ByPool, Name: "main", Spent: 9000, Period: time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC),
			Total: api.Usage{Requests: 95, Delivered: 88, Blocked: 7, BytesSent: 1000, BytesReceived: 8000, Cost: 0.5, BlockedCost: 0.125},
		}},
	}
}

func copyFixture(t testing.TB) (directory string) {
	t.Helper()
	directory = t.TempDir()
	requireNoError(t, os.CopyFS(directory, os.DirFS(filepath.Dir(fixture))))
	return directory
}

// The fixture's log also has an older total, an evicted pair and a deleted session.
func TestVersion1FileHoldsWhatWasWritten(t *testing.T) {
	got, err := readLive(fixture, "production")
	requireNoError(t, err)
	if expected := fixtureRecords(); !reflect.DeepEqual(got, expected) {
		t.Errorf("got  %+v\nexpected %+v", got, expected)
	}
}

// writeLog makes a state file with one commit for each of the changes.
func writeLog(t testing.TB, path, environment string, changes ...engine.Records) {
	t.Helper()
	log, err := file.OpenLog(path, environment)
	requireNoError(t, err)
	defer log.Close()
	for _, r := range changes {
		batches, err := codec.EncodeRecords(r)
		requireNoError(t, err)
		_, err = log.AppendBatches(batches)
		requireNoError(t, err)
	}
}

// readLive returns what a file would put into an engine.
func readLive(path, environment string) (all engine.Records, err error) {
	batches, err := file.ReadBatches(path, environment)
	_, _, unreadable := codec.ReplayLog(batches, func(r engine.Records) {
		all.Exits, all.Origins, all.Pairs = append(all.Exits, r.Exits...), append(all.Origins, r.Origins...), append(all.Pairs, r.Pairs...)
		all.Sessions, all.Usage = append(all.Sessions, r.Sessions...), append(all.Usage, r.Usage...)
	})
	return all, errors.Join(err, unreadable)
}
