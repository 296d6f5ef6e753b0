//go:build !unix

package health

import "math"

func getDescriptorLimit() uint64 { return math.MaxUint64 }
