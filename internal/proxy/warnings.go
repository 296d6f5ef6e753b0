package proxy

import (
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/exitvane/exitvane/internal/netx/machine"
	"github.com/exitvane/exitvane/internal/upstream"
)

// newSampledLogger returns a logger that writes each message once in ten minutes, however often its cause recurs.
func newSampledLogger(logger *zap.Logger) *zap.Logger {
	return logger.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return zapcore.NewSamplerWithOptions(core, 10*time.Minute, 1, 0)
	}))
}

// handleShortage closes idle connections when the machine has run out of descriptors, ports or memory.
func (p *Proxy) handleShortage(shortage *upstream.Error) {
	p.shared.conns.CloseIdle(0)
	remedy := "raise the limit on open files (ulimit -n, or LimitNOFILE under systemd)"
	if machine.DetectShortage(shortage) == machine.OutOfPorts {
		remedy = "widen net.ipv4.ip_local_port_range, or have clients keep their tunnels open"
	}
	p.sampledLogger.Error("this machine is short of descriptors, ports or memory; no exit is charged", zap.Error(shortage), zap.String("cure", remedy))
}

func (p *Proxy) logDistrust(client, host string, err error) {
	p.sampledLogger.Warn("a client broke off TLS with an inspected origin; it probably does not trust exitvane's CA",
		zap.String("client", client), zap.String("host", host), zap.Error(err),
		zap.String("cure", "give it the CA from `caddy exitvane ca` or http://"+OwnHost+"/ca.pem, or turn inspect off for this origin"))
}

func (p *Proxy) logPanic(value any) {
	p.config.Logger.Error("panic while serving a request", zap.Any("value", value), zap.Stack("stack"))
}
