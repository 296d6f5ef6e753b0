//go:build unix

package file_test

import (
	"fmt"
	"testing"

	"github.com/exitvane/exitvane/internal/store/codec"
	"github.com/exitvane/exitvane/internal/store/file"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

// BenchmarkFileSave is one second's save, by the number of pairs that changed.
func BenchmarkFileSave(b *testing.B) {
	for _, origins := range []int{1, 100} {
		b.Run(fmt.Sprint(100*origins), func(b *testing.B) {
			log, err := file.OpenLog(file.JoinPath(b.TempDir(), "test"), "test")
			requireNoError(b, err)
			defer log.Close()
			r := storetest.GeneratePairs(100, origins)
			spent := storetest.MeasureCPU(func() {
				for b.Loop() {
					batches, err := codec.EncodeRecords(r)
					requireNoError(b, err)
					_, err = log.AppendBatches(batches)
					requireNoError(b, err)
				}
			})
			b.ReportMetric(float64(spent)/float64(b.N*len(r.Pairs)), "cpu-ns/pair")
		})
	}
}
