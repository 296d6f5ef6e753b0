package file_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/exitvane/exitvane/internal/store/codec"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

// Short names for what nearly every test uses.
var (
	requireNoError = storetest.RequireNoError
	startNode      = storetest.StartNode
)

const shop = storetest.Shop

func TestMain(m *testing.M) {
	// zstd makes its channels at first use, which must not be inside one test's fake time.
	batches, _ := codec.EncodeRecords(storetest.GeneratePairs(1, 1))
	_, _ = codec.DecodeBatch(batches[0])
	goleak.VerifyTestMain(m)
}
