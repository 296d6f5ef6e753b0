// Package eventlog writes the log of what outlives a config, the engine's events among it.
package eventlog

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/exitvane/exitvane/internal/api"
)

// Exits in a large pool can change state by the thousand. Of each kind of event,
// unsampledLines are logged in a samplingWindow, and the rest are counted in one line.
const (
	samplingWindow = 10 * time.Second
	unsampledLines = 100
)

// Relay is a logger for what outlives a config. It writes to the logs of the
// active config, since those of an earlier one have been closed.
type Relay struct {
	*zap.Logger
	target atomic.Pointer[zap.Logger]
	// sampled is Logger with sampling.
	sampled *zap.Logger
	// droppedCounts maps a message to its *atomic.Int64 count of dropped lines.
	droppedCounts sync.Map
}

// New makes a relay that has a name, and writes to first until Follow is called.
func New(name string, first *zap.Logger) *Relay {
	r := new(Relay)
	r.SetTarget(first)
	r.Logger = zap.New(relayCore{Core: zapcore.NewNopCore(), relay: r}).Named(name)
	r.sampled = zap.New(zapcore.NewSamplerWithOptions(r.Core(), samplingWindow, unsampledLines, 0, zapcore.SamplerHook(r.countDropped))).Named(name)
	return r
}

// SetTarget sends all later lines to target.
func (r *Relay) SetTarget(target *zap.Logger) { r.target.Store(target) }

var eventLevels = map[api.Level]zapcore.Level{api.Warn: zap.WarnLevel, api.Error: zap.ErrorLevel}

// LogEvent writes one line for a change of state.
func (r *Relay) LogEvent(e api.Event) {
	logger := r.sampled
	// Events of sessions and operators are looked up individually, so none is dropped.
	if e.Exit == "" || e.Session != "" || e.Kind == api.Manual {
		logger = r.Logger
	}
	line := logger.Check(eventLevels[e.Level], strings.ReplaceAll(string(e.Kind), "_", " "))
	if line == nil {
		return
	}
	fields := slices.DeleteFunc([]zap.Field{
		zap.String("event", string(e.Kind)), zap.String("reason", e.Reason), zap.String("pool", e.Pool), zap.String("exit", string(e.Exit)),
		zap.String("origin", e.Origin), zap.String("user", e.User), zap.String("session", e.Session),
	}, func(f zap.Field) bool { return f.String == "" })
	if !e.Until.IsZero() {
		fields = append(fields, zap.Time("until", e.Until))
	}
	line.Write(fields...)
}

func (r *Relay) countDropped(entry zapcore.Entry, decision zapcore.SamplingDecision) {
	if decision&zapcore.LogDropped == 0 {
		return
	}
	stored, _ := r.droppedCounts.LoadOrStore(entry.Message, new(atomic.Int64))
	if count := stored.(*atomic.Int64); count.Add(1) == 1 {
		time.AfterFunc(samplingWindow, func() {
			r.Log(entry.Level, entry.Message+", many times", zap.String("event", strings.ReplaceAll(entry.Message, " ", "_")),
				zap.Int64("count", count.Swap(0)), zap.Duration("within", samplingWindow))
		})
	}
}

// relayCore passes each entry to the target's core in Check, which then does the writing.
type relayCore struct {
	zapcore.Core
	relay  *Relay
	fields []zapcore.Field
}

func (c relayCore) With(fields []zapcore.Field) zapcore.Core {
	return relayCore{c.Core, c.relay, slices.Concat(c.fields, fields)}
}

func (c relayCore) Check(e zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return c.relay.target.Load().With(c.fields...).Core().Check(e, checked)
}

func (c relayCore) Enabled(level zapcore.Level) bool {
	return c.relay.target.Load().Core().Enabled(level)
}
