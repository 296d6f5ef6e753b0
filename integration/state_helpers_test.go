package integration_test

import (
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/store"
)

const (
	stateHost = "shop.test"
	statePage = "http://" + stateHost + "/"
)

// stateWorld is one site and the exits that lead to it.
type stateWorld struct {
	*mocknet.World
	t     *testing.T
	site  *mocknet.Site
	exits []*mocknet.Exit
}

// stateNode is a Caddy process in a stateWorld.
type stateNode struct {
	*harness.Caddy
	t *testing.T
}

func newStateWorld(t *testing.T, exits int) *stateWorld {
	w := mocknettest.New(t)
	return &stateWorld{World: w, t: t, site: w.AddSite(stateHost, nil), exits: w.StartExits(exits)}
}

// startNode runs a node with lines for the global block and for the handler.
func (w *stateWorld) startNode(global, handler string) stateNode {
	w.t.Helper()
	c := harness.New(w.t)
	c.Start(harness.FormatSite(global, "exits "+c.WriteFile("proxies.txt", mocknet.FormatList(w.exits...))+"\n"+handler))
	return stateNode{c, w.t}
}

// blockExit bans an exit, and sends traffic through a node until that pair is ejected there.
func (w *stateWorld) blockExit(n stateNode, x *mocknet.Exit) {
	w.t.Helper()
	w.site.Ban(mocknet.Status(http.StatusForbidden), x)
	page := 0
	harness.WaitUntil(w.t, "the pair to be ejected", func() bool {
		page++
		n.Get("", fmt.Sprint(statePage, page))
		return n.isEjected(x)
	})
}

func (n stateNode) getStoreStatus() store.Status {
	var status struct{ State store.Status }
	n.GetAdminJSON("/exitvane/status", &status)
	return status.State
}

func (n stateNode) listCells(query string) []api.Cell {
	var page struct{ Items []api.Cell }
	n.GetAdminJSON("/exitvane/matrix?origin="+stateHost+query, &page)
	return page.Items
}

func (n stateNode) isEjected(x *mocknet.Exit) bool {
	cells := n.listCells("&exit=" + url.QueryEscape(string(x.ID())))
	return len(cells) == 1 && !cells[0].Until.IsZero() && (cells[0].State == api.StateEjected || cells[0].State == api.StateQuarantined)
}

func (n stateNode) countTrials() (sum int) {
	for _, cell := range n.listCells("") {
		sum += cell.Trials
	}
	return sum
}

// fetchState returns the exit that carried a request, of a session if one is named.
func fetchState(client *http.Client, session string) (exit string, err error) {
	request, _ := http.NewRequest(http.MethodGet, statePage, nil)
	if session != "" {
		request.Header.Set("Exitvane-Session", session)
	}
	response, err := harness.SendRequest(client, request)
	if err == nil && response.Status != http.StatusOK {
		err = fmt.Errorf("status %d: %s", response.Status, response.Body)
	}
	return response.Header.Get("Exitvane-Exit"), err
}

func (n stateNode) getPinnedExit(session string) string {
	n.t.Helper()
	return n.Get("session-"+session, statePage).Header.Get("Exitvane-Exit")
}

// startStateLoad calls work from several goroutines, with rising numbers, until stop is called.
func startStateLoad(t *testing.T, workers int, work func(n int64)) (stop func()) {
	var next atomic.Int64
	var stopped atomic.Bool
	var all sync.WaitGroup
	for range workers {
		all.Go(func() {
			for !stopped.Load() {
				work(next.Add(1))
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		all.Wait()
	}
	t.Cleanup(stop)
	return stop
}
