package proxy

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"
)

func TestFeedbackReadsAnEpochTimeAsATime(t *testing.T) {
	until := time.Now().Add(time.Hour)
	for _, value := range []int64{until.Unix(), until.UnixMilli(), 3600} {
		var wait retryAfter
		if err := json.Unmarshal(fmt.Append(nil, value), &wait); err != nil || (time.Duration(wait)-time.Hour).Abs() > 5*time.Minute {
			t.Errorf("retry_after %d: got %v, %v; expected about an hour", value, time.Duration(wait), err)
		}
	}
}
