package cluster_test

import (
	"testing"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

func TestDemotionOnANewPinAndItsRestorationReachEveryNode(t *testing.T) {
	t.Parallel()
	server := storetest.StartServer(t)
	all := startNodes(t, server.URL(), 2, 4)
	all[0].SendSuccesses(shop, 40)
	all[0].DemoteSession("cart")
	all.waitUntil("the session is demoted", func(n *storetest.Node) bool { return n.IsDemoted("cart") })
	if restarted := startNode(t, server.URL(), 4); !restarted.IsDemoted("cart") {
		t.Error("a node that starts later does not load the demotion")
	}
	// An operator's control does not advance the session's last use either.
	requireNoError(t, all[1].Engine.RestoreSession(api.SessionKey{Name: "cart"}))
	all.waitUntil("the session is restored", func(n *storetest.Node) bool { return !n.IsDemoted("cart") })
}
