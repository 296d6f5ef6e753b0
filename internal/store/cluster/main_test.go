package cluster_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/exitvane/exitvane/internal/store/cluster"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

// Short names for what nearly every test uses.
var (
	requireNoError = storetest.RequireNoError
	startNode      = storetest.StartNode
)

const shop = storetest.Shop

func TestMain(m *testing.M) {
	cluster.UseLongTimeouts()
	goleak.VerifyTestMain(m)
}
