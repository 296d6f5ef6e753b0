package released_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	bolt "go.etcd.io/bbolt"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

// storedFields names, for each route, the fields that tell an item from the
// others, and those that come from the state.
var storedFields = []struct{ route, items, identity, fields string }{
	{"status", "pools", "name", "budget"},
	{"exits?pool=main", "items", "id", "egress country asn good bad pins"},
	{"exits?state=disabled", "items", "id", "state"},
	{"origins", "items", "origin", "pairs two_days last_used"},
	{"origins?q=api", "items", "origin", "rate"},
	{"origins?q=paused", "items", "origin", "diagnosis until"},
	{"matrix", "items", "origin exit", "score trials good streak last_good last_bad"},
	{"matrix?state=resting,burned", "items", "origin exit", "state until"},
	{"matrix?by=range&origin=news.test", "items", "class", "isolated_until"},
	{"matrix?by=gateway&origin=shop.test", "items", "class", "score trials"},
	{"origins/decoy.test", "shapes", "id", "status size type title proof blocks learned"},
	{"reports/limits?origin=quota.test", "items", "origin", "source scope count"},
	{"sessions", "items", "user name", "exit pins home demoted soft_blocks requests created last_used decisions"},
	{"reports/usage", "items", "by name", "requests delivered blocked bytes_sent bytes_received cost blocked_cost"},
}

// listLearnedFacts is what a server knows, by its admin API and by how it routes.
func (w *world) listLearnedFacts(age age) facts {
	f := facts{}
	state := w.callRoute(http.MethodGet, "status").Get("state")
	f.addFact("state ok = %s, set aside %q", state.Get("ok"), state.Get("set_aside").Str)
	for _, stored := range storedFields {
		response := gjson.Parse(w.CallAdmin(http.MethodGet, "/exitvane/"+stored.route, "").Body)
		for _, item := range response.Get(stored.items).Array() {
			subject, _, _ := strings.Cut(stored.route, "?")
			for key := range strings.FieldsSeq(stored.identity) {
				subject += " " + item.Get(key).Str
			}
			for key := range strings.FieldsSeq(stored.fields) {
				forEachLeaf(item.Get(key), key, func(path string, leaf gjson.Result) {
					if leaf.Exists() && path != "budget.renews" {
						f.addFact("%s: %s = %s", subject, path, age.describe(path, leaf))
					}
				})
			}
		}
	}
	for user, site := range pinnedUsers {
		response := w.fetchNewPage(user, site)
		f.addFact("a request of %s = %d by %s", user, response.Status, response.Header.Get("Exitvane-Exit"))
	}
	f.addFact("the login of the gateway's session = %s", w.gateway.ReceivedRequests()[0].User)
	f.addFact("a request on the spent budget = %d", w.fetchNewPage("bob-pool-small", "shop").Status)
	return f
}

func TestReleasedStateFileOpensWhole(t *testing.T) {
	forEachRelease(t, func(t *testing.T) {
		if *recording {
			t.Run("record", recordFile)
		}
		w := newWorld(t)
		age := computeFixtureAge(t, "file")
		expectNoError(t, os.Mkdir(filepath.Join(w.Dir, "state"), 0o700))
		db, err := bolt.Open(w.WriteFile("state/production.db", string(readTestdata(t, "production.db"))), 0o600, nil)
		expectNoError(t, err)
		expectNoError(t, db.Update(func(tx *bolt.Tx) error {
			log, fresh := tx.Bucket([]byte("log")), map[string][]byte{}
			err := log.ForEach(func(key, batch []byte) error {
				fresh[string(key)] = age.undoShift(t, batch)
				return nil
			})
			for key, batch := range fresh {
				err = errors.Join(err, log.Put([]byte(key), batch))
			}
			return err
		}))
		expectNoError(t, db.Close())
		w.startProxy("state")
		w.listLearnedFacts(age).mustInclude(t, "file.txt")
	})
}

func recordFile(t *testing.T) {
	w := newWorld(t)
	w.startProxy("state")
	w.learnFromSites()
	w.learnShapeAndQuota()
	w.applyOperatorActions()
	w.Stop()
	data, err := os.ReadFile(filepath.Join(w.Dir, "state", "production.db"))
	expectNoError(t, err)
	record(t, "production.db", data)
	recordTime(t, "file")
}

const keyPrefix = "exitvane:{production}:"

// keys is what outlasts a cluster's nodes.
type keys struct {
	Meta     map[string]string `json:"meta"`
	Snapshot [][]byte          `json:"snapshot"`
	Log      []entry           `json:"log"`
}

type entry struct {
	ID     string `json:"id"`
	Node   string `json:"node"`
	Serial string `json:"serial"`
	Batch  []byte `json:"batch"`
}

func TestReleasedValkeyKeysOpenWhole(t *testing.T) {
	forEachRelease(t, func(t *testing.T) {
		if *recording {
			t.Run("record", recordKeys)
		}
		server, w := storetest.StartServer(t), newWorld(t)
		age := computeFixtureAge(t, "keys")
		var stored keys
		expectNoError(t, json.Unmarshal(readTestdata(t, "keys.json"), &stored))
		for field, value := range stored.Meta {
			server.RunCommand("HSET", keyPrefix+"meta", field, value)
		}
		for _, batch := range stored.Snapshot {
			server.RunCommand("RPUSH", keyPrefix+"snapshot", string(age.undoShift(t, batch)))
		}
		for _, e := range stored.Log {
			server.RunCommand("XADD", keyPrefix+"log", e.ID, "node", e.Node, "serial", e.Serial, "batch", string(age.undoShift(t, e.Batch)))
		}
		w.startProxy(server.URL())
		w.listLearnedFacts(age).mustInclude(t, "keys.txt")
	})
}

func recordKeys(t *testing.T) {
	server, w := storetest.StartServer(t), newWorld(t)
	w.startProxy(server.URL())
	w.learnFromSites()
	w.learnShapeAndQuota()
	// A log that seems large is made a snapshot, so the fixture has both.
	server.RunCommand("HINCRBY", keyPrefix+"meta", "grown", "2000000")
	harness.WaitUntil(t, "a snapshot", func() bool {
		chunks, _ := server.RunCommand("LLEN", keyPrefix+"snapshot").AsInt64()
		return chunks > 0
	})
	w.applyOperatorActions()
	w.Stop()
	meta, metaErr := server.RunCommand("HGETALL", keyPrefix+"meta").AsStrMap()
	chunks, snapshotErr := server.RunCommand("LRANGE", keyPrefix+"snapshot", "0", "-1").AsStrSlice()
	entries, logErr := server.RunCommand("XRANGE", keyPrefix+"log", "-", "+").AsXRange()
	expectNoError(t, errors.Join(metaErr, snapshotErr, logErr))
	stored := keys{Meta: meta}
	for _, chunk := range chunks {
		stored.Snapshot = append(stored.Snapshot, []byte(chunk))
	}
	for _, e := range entries {
		stored.Log = append(stored.Log, entry{e.ID, e.FieldValues["node"], e.FieldValues["serial"], []byte(e.FieldValues["batch"])})
	}
	data, err := json.MarshalIndent(stored, "", "\t")
	expectNoError(t, err)
	record(t, "keys.json", data)
	recordTime(t, "keys")
}
